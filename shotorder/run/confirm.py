"""Test one frozen choice against its baseline on a run's reserved items."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, islice
from pathlib import Path

from shotorder.backends.interface import Money
from shotorder.choose.standings import candidates, known, rule_of, standings_for_choosing
from shotorder.choose.votes import vote_of
from shotorder.data.files import Access
from shotorder.errors import InputError, brief, suggest
from shotorder.run.opening import PinnedStudy, PrivateRequest, open_study
from shotorder.run.options import Observer, Options
from shotorder.run.run import answer_study
from shotorder.stats.factors import prompt_factors
from shotorder.stats.order_remedies import remedy_name
from shotorder.stats.ranking import MEASURES, without_labels
from shotorder.store.folder import MANIFEST, PLAN, RunFolder
from shotorder.store.formats import GIVEN, Condition, Confirmation, Plan, Record, ReservedUse
from shotorder.store.parsing import parse
from shotorder.store.results import Results, read_parts, without_failures
from shotorder.study.values import RowId

_RECORDS_COMPARED = 10_000
_WITHOUT_LABELS = [measure.replace("_", "-") for measure in MEASURES]


def record_use(run: RunFolder, confirmation: RunFolder) -> None:
    """Call this before any score exists, so that abandoning a confirmation doesn't undo it."""
    manifest = run.manifest()
    use = ReservedUse(
        folder=confirmation.path.name, plan_sha256=confirmation.manifest().plan_sha256
    )
    if use not in manifest.reserved_uses:
        manifest.reserved_uses.append(use)
        run.write(MANIFEST, manifest.stored())


def earlier_uses(run: RunFolder, plan: Plan) -> int:
    """In this run, and in those near it that scored or confirmed any of the same rows."""
    data, reserved, plan_sha256 = plan.study.data, set(plan.reserved), run.manifest().plan_sha256
    uses = max(len(run.manifest().reserved_uses), len(list(run.path.glob(f"confirm-*/{PLAN}"))))
    asked = cache(lambda: _asked(run, plan))
    for other in map(RunFolder, _near(run)):
        try:
            manifest, theirs = other.manifest(), other.plan()
        except (InputError, OSError):
            continue
        if reserved.isdisjoint([*theirs.reserved, *theirs.items]):
            continue
        # A file with a row added or a label corrected has another digest, but the same prompts.
        their_files = theirs.study.data.digests(theirs.study.data.items)
        if their_files != data.digests(data.items) and asked().isdisjoint(_asked(other, theirs)):
            continue
        # The same search of likelihoods makes the same choice, so it is no second try.
        if plan.search and plan.record_kind == "scored" and manifest.plan_sha256 == plan_sha256:
            continue
        if reserved & set(theirs.reserved):
            uses += len(manifest.reserved_uses)
        if manifest.records and not manifest.smoke and reserved & set(theirs.items):
            uses += 1
    return uses


def _near(run: RunFolder) -> set[Path]:
    """The runs beside it, and the one that it reuses."""
    resolved = run.path.resolve()
    near = {path.parent for path in resolved.parent.glob(f"*/{MANIFEST}")}
    if origin := run.reuse():
        near.add((resolved / origin.folder).resolve())
    return near - {resolved}


def _asked(run: RunFolder, plan: Plan) -> set[tuple[RowId, str]]:
    """The item and the prompt's hash of its first records, as far as they can be read."""
    asked = set()
    with suppress(InputError, OSError):
        for location, line in islice(run.lines(), _RECORDS_COMPARED):
            record: Record = parse(plan.record_type, line, location)
            asked.add((record.item, record.context_sha256))
    return asked


@dataclass(frozen=True)
class ConfirmOptions:
    condition: str | None
    by: str | None
    baseline: str | None
    study_file: Path | None = None
    votes: int | None = None
    calibration: str | None = None


def confirm_run(
    run: RunFolder, wanted: ConfirmOptions, access: Access, options: Options, observer: Observer
) -> RunFolder:
    run.refuse_unfinished()
    if run.plan().search:
        raise InputError(f"{run.path} is a search, which has tested its choice; see its report")
    with run.locked():
        return _confirm(run, wanted, access, options, observer)


def _confirm(
    run: RunFolder, wanted: ConfirmOptions, access: Access, options: Options, observer: Observer
) -> RunFolder:
    plan, manifest = run.plan(), run.manifest()
    if not plan.reserved:
        raise InputError(
            f"{run.path} has no reserved items; set items.reserve, lower items.count to "
            "leave room for them, and run again"
        )
    if run.is_old:
        # Today's rules could read the data differently, and so reserve other items.
        open_study(run.path / PLAN, access).plan()
    if options.private and options.private.resolve().is_relative_to(run.path.resolve()):
        raise InputError("--private holds data set text, so it must lie outside the run")
    confirmation = (
        _of_choice(run, wanted, observer) if wanted.votes is None else _of_vote(run, wanted)
    )
    taken = {use.folder for use in manifest.reserved_uses}
    names = (f"confirm-{n}" for n in count(1))
    name = next(name for name in names if name not in taken and not (run.path / name).exists())
    options = replace(options, float32_check=manifest.settings.get("float32_check", True))
    if manifest.server:
        # The usual engine would fetch the weights, and they may not be what the server holds.
        unverified = None if manifest.verification and manifest.verification.records else "none"
        engine = options.engine or manifest.settings["engine"]
        options = replace(options, engine=engine, verify=options.verify or unverified)
    private_request = PrivateRequest.of_run(run, wanted.study_file)
    pinned = PinnedStudy(run.dataset(access), None, confirmation, None, private_request)
    options = replace(options, out=run.path / name, inherited=_left_to_spend(run))
    return answer_study(pinned, options, observer, partial(record_use, run))


def _of_vote(run: RunFolder, wanted: ConfirmOptions) -> Confirmation:
    if wanted.by or wanted.baseline:
        raise InputError("--vote is tested against the given order, so remove --by and --baseline")
    vote = vote_of(run.plan(), wanted.condition, wanted.votes or 0, wanted.calibration)
    return Confirmation(
        run_plan_sha256=run.manifest().plan_sha256,
        baseline=GIVEN,
        choice=remedy_name(vote.votes),
        chosen_by="name",
        earlier_uses=earlier_uses(run, run.plan()),
        vote=vote,
    )


def _of_choice(run: RunFolder, wanted: ConfirmOptions, observer: Observer) -> Confirmation:
    if wanted.calibration:
        raise InputError("--calibration is for --vote; add that, or remove it")
    parts, plan = without_failures(read_parts(run)), run.plan()
    standings = standings_for_choosing(run, parts)
    merits, conditions = standings.merits, candidates(parts, standings)
    planned = dict.fromkeys(condition.candidate for condition in plan.conditions)
    left_out = [name for name in planned if name not in merits]
    if named := [failed for failed in left_out if failed in (wanted.condition, wanted.baseline)]:
        raise InputError(f"In {run.path}, too many of the answers in {named[0]} failed to test it")
    choice, chosen_by = _choice(merits, parts[0], wanted)
    confirmation = Confirmation(
        run_plan_sha256=run.manifest().plan_sha256,
        baseline=_baseline(plan, conditions, merits, choice, wanted.baseline),
        choice=choice,
        chosen_by=chosen_by,
        earlier_uses=earlier_uses(run, plan),
    )
    _warn_if_zero_shot_is_better(conditions, merits, confirmation, observer)
    if left_out:
        others = f" or {len(left_out) - 1:,} more" if left_out[1:] else ""
        observer.note(
            f"{choice} wasn't compared with {left_out[0]}{others}, in which too many answers "
            "failed. Beating its baseline wouldn't make it the prompt to use."
        )
    return confirmation


def _left_to_spend(run: RunFolder) -> Money:
    """Without a cap of its own, a confirmation gets what is left of the run's."""
    manifest = run.manifest()
    if (cap := manifest.budget.get("usd")) is not None:
        uses = [RunFolder(path.parent) for path in run.path.glob(f"confirm-*/{MANIFEST}")]
        cap = max(0, cap - sum(folder.manifest().cost_usd or 0 for folder in (run, *uses)))
    return Money(cap, manifest.price)


def _choice(merits: dict[str, float], results: Results, wanted: ConfirmOptions) -> tuple[str, str]:
    if wanted.condition:
        if wanted.by:
            raise InputError("--choose names the condition and --by finds it; give one of them")
        return known(merits, wanted.condition, "--choose"), "name"
    by_metric = rule_of(results)
    rule = (wanted.by or by_metric).lower().replace("_", "-")
    rules = [by_metric, *([] if results.part.grades else _WITHOUT_LABELS)]
    if rule not in rules:
        raise InputError(f"--by {brief(rule)} is no rule for this run. {suggest(rule, rules)}")
    if rule == by_metric:
        # Zero-shot comes first in the plan, so the cheapest prompt wins a tie.
        return max(merits, key=merits.__getitem__), rule
    by_source = without_labels(results)
    if not by_source:
        raise InputError(f"--by {rule} needs several orders and the same choices for every item")
    source = next(iter(by_source))
    sets = by_source[source][rule.replace("-", "_")].sets.values()
    entropy = {name: value for example_set in sets for name, value in example_set.entropy.items()}
    return max(entropy, key=entropy.__getitem__), f"{rule} ({source})"


def _baseline(
    plan: Plan,
    conditions: dict[str, Condition],
    merits: dict[str, float],
    choice: str,
    given: str | None,
) -> str:
    """By default, the better of what one would use without the study: forward, or zero-shot.

    Zero-shot itself is tested against the best of the other conditions. In a study with no
    examples, the baseline is the first condition, which has every list as it was given.
    """
    if given == choice:
        raise InputError(f"The choice is {choice}, so --baseline must be another condition")
    if given:
        return known(merits, given, "--baseline")
    chosen, others = (
        conditions[choice],
        [condition for name, condition in conditions.items() if name != choice],
    )
    if not others:
        raise InputError("The run has one condition, so there is nothing to compare it with")
    is_first = plan.study.has_examples or choice == next(iter(conditions))
    defaults = others if is_first else others[:1]
    if chosen.group is not None:
        forward = [
            other
            for other in others
            if (other.group, other.levels.get("order")) == (chosen.group, "forward")
        ]
        shared = {(name, chosen.levels.get(name)) for name in prompt_factors(plan)}
        zero_shot = [other for other in others if other.group is None]
        zero_shot.sort(key=lambda condition: -len(shared & condition.levels.items()))
        defaults = forward[:1] + zero_shot[:1] or others[:1]
    return max((default.candidate for default in defaults), key=merits.__getitem__)


def _warn_if_zero_shot_is_better(
    conditions: dict[str, Condition],
    merits: dict[str, float],
    use: Confirmation,
    observer: Observer,
) -> None:
    zero_shot = [name for name, condition in conditions.items() if condition.group is None]
    best = max(zero_shot, key=merits.__getitem__, default=None)
    if best and best != use.baseline and merits[best] > merits[use.choice]:
        observer.note(
            f"On the run's own items zero-shot beat {use.choice}, with {merits[best]:.1%} "
            f"against {merits[use.choice]:.1%}. Beating {use.baseline} wouldn't make it the "
            "prompt to use."
        )
