"""Which prompt of a run is exported, and the figures that belong to that prompt."""

from dataclasses import dataclass, field

from shotorder.choose.halving import batch_offsets
from shotorder.choose.outcome import Candidate, is_tested, read_outcome
from shotorder.choose.standings import (
    Standings,
    confirmations,
    constant_merits,
    known,
    rule_of,
    standings_for_choosing,
)
from shotorder.choose.votes import vote_of, vote_tests
from shotorder.errors import InputError, brief
from shotorder.export.document import HeldOut
from shotorder.report.cautions import truncation_caution
from shotorder.report.recommendation import HeldOutTest, do_examples_help, recommend
from shotorder.report.remedies import held_out_sentences
from shotorder.report.search import cautions, verdict
from shotorder.report.write import run_analysis
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Plan, baseline_of
from shotorder.store.results import read_block, read_parts, without_failures


@dataclass(frozen=True)
class Verdict:
    """What a run recommends."""

    prompt: Candidate
    chosen_by: str
    sentence: str
    cautions: list[str]
    # Of each prompt that was tested on the reserved items.
    held_out: dict[Candidate, HeldOut]
    # False if `prompt` only did best, and doesn't beat the best constant answer.
    is_recommended: bool


@dataclass(frozen=True)
class Choice:
    prompt: Candidate
    offsets: list[float] | None
    held_out: HeldOut | None = None
    chosen_by: str = "name"
    # The verdict and its cautions, if it puts this prompt first.
    verdict: str | None = None
    cautions: list[str] = field(default_factory=list)
    # What it recommends otherwise.
    passed_over: Candidate | None = None
    # Set where the prompt's lists are sorted: over how many orders it votes.
    votes: int | None = None


def choice_of(run: RunFolder, plan: Plan, name: str | None, calibration: str | None) -> Choice:
    if calibration not in (None, "none", "batch"):
        raise InputError(f"--calibration is none or batch, not {brief(calibration)}")
    if name:
        known([condition.candidate for condition in plan.conditions], name, "--choose")
    advised = verdict_of(run) if not name or _has_verdict(run, plan) else None
    # A condition keeps the calibration with which it was recommended, or else chosen.
    defaults = [advised.prompt] if advised else []
    if plan.search:
        log = run.search_log()
        defaults.append(Candidate(str(log.choice), str(log.calibration)))
    name = name or defaults[0].condition
    usual = next((prompt.calibration for prompt in defaults if prompt.condition == name), "none")
    prompt = Candidate(name, calibration or usual)
    offsets = _offsets(run, plan, name) if prompt.calibration == "batch" else None
    if not advised:
        return Choice(prompt, offsets)
    held_out = advised.held_out.get(prompt)
    if prompt != advised.prompt and not advised.is_recommended:
        return Choice(prompt, offsets, held_out, cautions=[advised.sentence])
    if prompt != advised.prompt:
        return Choice(prompt, offsets, held_out, passed_over=advised.prompt)
    return Choice(prompt, offsets, held_out, advised.chosen_by, advised.sentence, advised.cautions)


def vote_choice(
    run: RunFolder, plan: Plan, name: str | None, votes: int, calibration: str | None
) -> Choice:
    """A vote's figures and offsets are those of its earliest test on the reserved items."""
    if plan.search and not name and is_tested(run):
        name = verdict_of(run).prompt.condition
    vote = vote_of(plan, name, votes, calibration)
    prompt = Candidate(vote.condition, vote.calibration)
    if test := next((test for test in vote_tests(run) if test.vote == vote), None):
        held_out = None
        if test.metric is not None:
            uses = test.earlier_uses
            held_out = HeldOut(accuracy=test.metric, items=test.items, earlier_uses=uses)
        sentence = " ".join(held_out_sentences(test))
        cautions = plan.caution_sentences
        return Choice(prompt, test.offsets, held_out, "confirm", sentence, cautions, votes=votes)
    if vote.calibration == "batch":
        raise InputError(
            f"A vote's calibration is fitted by `shotorder confirm RUN --vote {votes} "
            "--calibration batch`, so run that first"
        )
    cautions = [*plan.caution_sentences, "This remedy wasn't tested on reserved items."]
    return Choice(prompt, None, cautions=cautions, votes=votes)


def verdict_of(run: RunFolder) -> Verdict:
    plan = run.plan()
    if not plan.has_labels:
        first = baseline_of(plan.conditions).candidate
        sentence = f"The run has no labels to choose by, so this is its first prompt, {first}."
        return Verdict(Candidate(first), "default", sentence, plan.caution_sentences, {}, True)
    return _of_search(run, plan) if plan.search else _of_grid(run)


def _has_verdict(run: RunFolder, plan: Plan) -> bool:
    if plan.search:
        return is_tested(run)
    return Standings.of(without_failures(read_parts(run))).items > 0


def _of_search(run: RunFolder, plan: Plan) -> Verdict:
    outcome = read_outcome(run)
    held_out = {
        prompt: HeldOut(accuracy=accuracy, items=outcome.items, earlier_uses=outcome.earlier_uses)
        for prompt, accuracy in outcome.accuracies.items()
    }
    sentence = verdict(outcome, is_judge=bool(plan.criteria))
    said, is_recommended = list(cautions(plan, outcome)), outcome.ship == outcome.best
    return Verdict(outcome.recommended, "search", sentence, said, held_out, is_recommended)


def _of_grid(run: RunFolder) -> Verdict:
    plan, parts = run.plan(), without_failures(read_parts(run))
    merits, rule = standings_for_choosing(run, parts).merits, rule_of(parts[0])
    warnings, tests, maybe_truncated = plan.caution_sentences, [], run.manifest().maybe_truncated
    # By folder: how each prompt did there.
    tested: dict[str, dict[Candidate, HeldOut]] = {}
    for name, folder in confirmations(run):
        use = folder.plan().confirmation if folder else None
        standings = Standings.of(without_failures(read_parts(folder))) if folder else Standings({})
        if not (folder and use and standings.items and len(standings.metric) > 1):
            warnings.append(f"{name} has no result, so it doesn't count.")
            continue
        gain = standings.gain(use.choice, over=use.baseline)
        tests.append(HeldOutTest.of(plan, name, use, gain.delta, gain.p))
        maybe_truncated += folder.manifest().maybe_truncated
        tested[name] = {
            Candidate(prompt): HeldOut(
                accuracy=merit, items=standings.items, earlier_uses=use.earlier_uses
            )
            for prompt, merit in standings.merits.items()
        }
    # A judge's report gives no advice on using examples.
    analysis = None if plan.criteria else run_analysis(run, parts[0])
    examples_help = do_examples_help(parts[0].plan, analysis) if analysis else None
    # A shuffle of each item's own is an experiment, and no prompt to ship.
    drawn = {x.candidate for x in plan.conditions if x.shuffles or x.moves}
    drawn -= {name for test in tests for name in (test.winner, test.loser)}
    merits = {name: merit for name, merit in merits.items() if name not in drawn} or merits
    advice = recommend(plan, merits, constant_merits(parts), tests, examples_help)
    held_out: dict[Candidate, HeldOut] = {}
    # A prompt's figures come from the test that decided, or else from its earliest.
    for name in [*([advice.test.folder] if advice.test else []), *tested]:
        held_out = tested[name] | held_out
    if maybe_truncated:
        warnings.append(truncation_caution(maybe_truncated))
    if not advice.test:
        warnings.append(f"Choosing by {rule} on the run's own items flatters a prompt.")
        if plan.reserved and not run.manifest().reserved_uses:
            warnings.append("`shotorder confirm` tests it on the reserved ones.")
    chosen_by = "confirm" if advice.test else rule
    return Verdict(
        Candidate(advice.condition),
        chosen_by,
        advice.sentence,
        warnings,
        held_out,
        advice.constant is None,
    )


def _offsets(run: RunFolder, plan: Plan, name: str) -> list[float]:
    if not plan.choices or plan.criteria:
        raise InputError(
            "--calibration batch needs likelihoods of the same choices for every item, and isn't "
            "for judges; remove it"
        )
    items = plan.items
    if plan.search:
        log = run.search_log()
        if name == log.choice and log.offsets:
            return log.offsets
        items = log.items[: log.items_seen().get(name, 0)]
        if name not in log.rounds[-1].merits:
            raise InputError(f"The search scored too few items in {name} to calibrate it")
    return batch_offsets(read_block(run, plan, {name: items})[0].scores[0])
