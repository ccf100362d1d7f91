"""What `confirm --vote` found: each reserved item's vote, and its gain over the given order."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from shotorder import limits
from shotorder.choose.standings import Standings, by_unit, known, reserved_uses
from shotorder.errors import InputError, brief
from shotorder.stats.document import INLINE
from shotorder.stats.inference import Difference
from shotorder.stats.order_remedies import can_calibrate
from shotorder.stats.votes import Voted, Voters
from shotorder.store.folder import RunFolder
from shotorder.store.formats import GIVEN, Plan, Vote, baseline_of
from shotorder.store.results import Results, planned_records, read_parts
from shotorder.store.table import MISSING, Array
from shotorder.study.values import RowId


@dataclass(frozen=True)
class ItemVote:
    item: RowId
    judge: str | None = None
    criterion: str | None = None
    # One of these three says what the answer is. None does if no order cast a vote.
    prediction: int | None = None
    ranking: list[int] | None = None
    # Of free text: the condition whose reply won.
    condition: str | None = None
    metric: float | None = None


@dataclass(frozen=True)
class VoteTest:
    folder: str
    vote: Vote = field(metadata=INLINE)
    earlier_uses: int
    calls: float
    # How many answers differ from those in the given order, and how many the vote lacks.
    changed: int
    unanswered: int
    # The rest is over the items that have a label, and an answer both ways.
    items: int
    metric: float | None = None
    given_metric: float | None = None
    gain: Difference | None = None
    offsets: list[float] | None = None


def vote_of(plan: Plan, condition: str | None, votes: int, calibration: str | None) -> Vote:
    """By default a vote is for the first prompt, which the report's estimates are about."""
    if not 1 <= votes <= limits.VOTES:
        raise InputError(f"--vote takes a number of orders from 1 to {limits.VOTES}")
    if calibration not in (None, "none", "batch"):
        raise InputError(f"--calibration is none or batch, not {brief(calibration)}")
    if calibration == "batch" and not can_calibrate(plan):
        raise InputError(
            "--calibration batch needs likelihoods of the same choices for every item, and isn't "
            "for judges or swaps; remove it"
        )
    name = condition or baseline_of(plan.conditions).candidate
    known([condition.candidate for condition in plan.conditions], name, "--choose")
    return Vote(
        condition=name, votes=votes, calibration="batch" if calibration == "batch" else "none"
    )


def vote_tests(run: RunFolder) -> Iterator[VoteTest]:
    for _, folder in reserved_uses(run):
        if folder and (vote := folder.plan().vote):
            yield tally(folder, vote)[0]


def tally(folder: RunFolder, vote: Vote) -> tuple[VoteTest, list[ItemVote]]:
    plan, parts = folder.plan(), read_parts(folder)
    prompts = {(x.condition, x.item): x.context_sha256 for _, x in planned_records(folder, plan)}
    answers, metrics, calls = list[ItemVote](), [], []
    changed, unanswered, offsets = 0, 0, None
    for results in parts:
        voters, chosen = _voters(results, prompts)
        voted = voters.vote(chosen, _tie_orders(results), calibrated=vote.calibration == "batch")
        changed += int(np.sum(voters.distance(voted, voters.vote(np.zeros_like(chosen[:1]))) > 0))
        unanswered += int(np.sum(voted.answer == MISSING))
        answers += _item_votes(results, voted)
        metrics.append(np.array([results.table.metric[0, :, 0], voted.metric]))
        calls.append(np.sum(chosen != MISSING, 0).mean())
        offsets = voted.offsets
    # A judge's criterion counts for an item only if both ways gave it a grade.
    paired = by_unit(parts[0], [np.where(np.isnan(x).any(0), np.nan, x) for x in metrics])
    is_known = np.isfinite(paired).all(0)
    given, ours = paired[:, is_known]
    standings = Standings({GIVEN: given, "vote": ours}, parts[0].units.where(is_known))
    test = VoteTest(
        folder=folder.path.resolve().name,
        vote=vote,
        earlier_uses=plan.confirmation.earlier_uses if plan.confirmation else 0,
        calls=float(np.mean(calls)),
        changed=changed,
        unanswered=unanswered,
        items=standings.items,
        metric=standings.merits["vote"] if standings.items else None,
        given_metric=standings.merits[GIVEN] if standings.items else None,
        gain=standings.gain("vote", over=GIVEN) if standings.items else None,
        offsets=offsets,
    )
    return test, answers


def _voters(results: Results, prompts: dict[tuple[str, RowId], str]) -> tuple[Voters, Array]:
    """The first row is the given order. A prompt that repeats an earlier one doesn't vote again."""
    rows = np.tile(np.arange(len(results.rows))[:, None], len(results.items))
    chosen = np.full_like(rows[1:], MISSING)
    for column, item in enumerate(results.items):
        asked = [prompts[name, item] for name in results.rows][1:]
        firsts = sorted(map(asked.index, set(asked)))
        chosen[: len(firsts), column] = np.add(firsts, 1)
    return Voters(results, rows), chosen


def _tie_orders(results: Results) -> Array | None:
    """An item with fewer choices than others gets the rest at the end."""
    orders, width = results.plan.conditions[1].tie_orders, results.scores.shape[2]
    return np.array([[*order, *range(len(order), width)] for order in orders]) if orders else None


def _item_votes(results: Results, voted: Voted) -> Iterator[ItemVote]:
    names, is_choice = list(results.rows), results.plan.has_positions
    for column, item in enumerate(results.items):
        answer, metric = int(voted.answer[column]), float(voted.metric[column])
        winner = MISSING if is_choice or voted.winner is None else voted.winner[column]
        yield ItemVote(
            item,
            results.part.judge,
            results.part.criterion,
            prediction=answer if is_choice and answer != MISSING else None,
            ranking=(voted.rankings[column] or None) if voted.rankings else None,
            condition=None if winner == MISSING else names[winner],
            metric=None if np.isnan(metric) else metric,
        )
