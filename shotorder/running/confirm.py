"""Test one frozen choice against its baseline on a run's reserved items."""

from dataclasses import dataclass, replace
from itertools import count

from shotorder.analysis.factors import main_rows, prompt_factors
from shotorder.analysis.ranking import MEASURES, without_labels
from shotorder.data.files import Access
from shotorder.errors import InputError, brief, suggest
from shotorder.judge.errors import errors_of
from shotorder.running.opening import PinnedStudy, open_study
from shotorder.running.options import Observer, Options
from shotorder.running.run import run_study
from shotorder.store.folder import MANIFEST, PLAN, RunFolder
from shotorder.store.formats import Confirmation, Plan, ReservedUse
from shotorder.store.results import Results, read_full_grid
from shotorder.store.versions import document_of

_WITHOUT_LABELS = [measure.replace("_", "-") for measure in MEASURES]


@dataclass(frozen=True)
class ConfirmOptions:
    condition: str | None
    by: str | None
    baseline: str | None


@dataclass(frozen=True)
class _Standings:
    """What can be chosen: a study's conditions, or a judge's configurations."""

    # With one condition for each of those, under its name.
    plan: Plan
    # From 0 to 1, by name.
    merits: dict[str, float]
    # What they measure, as `--by` names it.
    rule: str


def _of_study(results: Results) -> _Standings:
    names = [each.name for each in results.plan.conditions]
    accuracies = dict(zip(names, results.correct.mean(1).tolist(), strict=True))
    return _Standings(results.plan, accuracies, "accuracy")


def _of_judge(run: RunFolder, plan: Plan) -> _Standings:
    errors = errors_of(run)
    if not errors.items:
        raise InputError(
            f"A judge is chosen by its agreement with people, and no item of {run.path} has both "
            "their score and the judge's"
        )
    named = {each.configuration: each for each in plan.conditions}
    conditions = [named[name].model_copy(update={"name": name}) for name in errors.of]
    # Rounded, so that the order of a sum can't break a tie.
    merits = {name: round(1 - float(own.mean()), 12) for name, own in errors.of.items()}
    return _Standings(plan.model_copy(update={"conditions": conditions}), merits, "agreement")


def confirm_run(
    run: RunFolder, wanted: ConfirmOptions, access: Access, options: Options, observer: Observer
) -> RunFolder:
    run.refuse_unfinished()
    with run.locked():
        return _confirm(run, wanted, access, options, observer)


def _confirm(
    run: RunFolder, wanted: ConfirmOptions, access: Access, options: Options, observer: Observer
) -> RunFolder:
    results, manifest = read_full_grid(run).without_failures(), run.manifest()
    plan = results.plan
    if not (plan.conditions and results.items):
        raise InputError(f"Too many answers failed in {run.path} to choose from it")
    if not plan.reserved:
        raise InputError(f"{run.path} has no reserved items; set items.reserve and run again")
    standings = _of_judge(run, plan) if plan.criteria else _of_study(results)
    planned = dict.fromkeys(each.configuration or each.name for each in run.plan().conditions)
    left_out = [name for name in planned if name not in standings.merits]
    if named := [each for each in left_out if each in (wanted.condition, wanted.baseline)]:
        raise InputError(f"In {run.path}, too many of the answers in {named[0]} failed to test it")
    choice, chosen_by = _choice(standings, results, wanted)
    confirmation = Confirmation(
        run_plan_sha256=manifest.plan_sha256,
        baseline=_baseline(standings, choice, wanted.baseline),
        choice=choice,
        chosen_by=chosen_by,
        earlier_uses=_earlier_uses(run, plan),
    )
    taken = {use.folder for use in manifest.reserved_uses}
    names = (f"confirm-{n}" for n in count(1))
    name = next(each for each in names if each not in taken and not (run.path / each).exists())
    if options.private and options.private.resolve().is_relative_to(run.path.resolve()):
        raise InputError("--private holds data set text, so it must lie outside the run")

    _warn_if_zero_shot_is_better(standings, confirmation, observer)
    if left_out:
        others = f" or {len(left_out) - 1:,} more" if left_out[1:] else ""
        observer.note(
            f"{choice} wasn't compared with {left_out[0]}{others}, in which too many answers "
            "failed. Beating its baseline wouldn't make it the prompt to use."
        )

    def record_use(folder: RunFolder) -> None:
        """Before any score exists, so that abandoning a confirmation doesn't undo it."""
        latest = run.manifest()
        use = ReservedUse(folder=name, plan_sha256=folder.manifest().plan_sha256)
        latest.reserved_uses.append(use)
        run.write(MANIFEST, document_of(latest))

    options = replace(options, float32_check=manifest.settings.get("float32_check", True))
    if manifest.server:
        # The usual engine would fetch the weights, and they may not be what the server holds.
        unverified = None if manifest.verification and manifest.verification.records else "none"
        engine = options.engine or manifest.settings["engine"]
        options = replace(options, engine=engine, verify=options.verify or unverified)
    pinned = PinnedStudy(open_study(run.path / PLAN, access).resources, None, confirmation)
    return run_study(pinned, replace(options, out=run.path / name), observer, record_use)


def _known(plan: Plan, name: str, flag: str) -> str:
    names = [condition.name for condition in plan.conditions]
    if name not in names:
        raise InputError(f"{flag}: the run has no condition {brief(name)}. {suggest(name, names)}")
    return name


def _candidates(standings: _Standings, results: Results) -> list[str]:
    """In the plan's order, so that zero-shot, the cheapest prompt, wins a tie."""
    names = list(standings.merits)
    # A confirmation has its run's format, and in format 1 `accuracy` means the best with examples.
    if results.plan.format == 1 and standings.rule == "accuracy":
        return [names[row] for row in main_rows(results)]
    return names


def _choice(standings: _Standings, results: Results, wanted: ConfirmOptions) -> tuple[str, str]:
    if wanted.condition:
        if wanted.by:
            raise InputError("--choose names the condition and --by finds it; give one of them")
        return _known(standings.plan, wanted.condition, "--choose"), "name"
    rule = (wanted.by or standings.rule).lower().replace("_", "-")
    rules = [standings.rule, *([] if results.plan.criteria else _WITHOUT_LABELS)]
    if rule not in rules:
        raise InputError(f"--by {brief(rule)} is no rule for this run. {suggest(rule, rules)}")
    if rule == standings.rule:
        return max(_candidates(standings, results), key=standings.merits.__getitem__), rule
    by_source = without_labels(results)
    if not by_source:
        raise InputError(f"--by {rule} needs several orders and the same choices for every item")
    source = next(iter(by_source))
    sets = by_source[source][rule.replace("-", "_")].sets.values()
    entropy = {name: value for each in sets for name, value in each.entropy.items()}
    return max(entropy, key=entropy.__getitem__), f"{rule} ({source})"


def _baseline(standings: _Standings, choice: str, given: str | None) -> str:
    """By default, the better of what one would use without the study: forward, or zero-shot.

    Zero-shot itself is tested against the best of the other conditions.
    """
    plan, merits = standings.plan, standings.merits
    if given == choice:
        raise InputError(f"The choice is {choice}, so --baseline must be another condition")
    if given:
        return _known(plan, given, "--baseline")
    chosen = next(each for each in plan.conditions if each.name == choice)
    others = [each for each in plan.conditions if each.name != choice]
    if not others:
        raise InputError("The run has one condition, so there is nothing to compare it with")
    if chosen.group is None:
        return max(others, key=lambda each: merits[each.name]).name
    forward = [x for x in others if x.group == chosen.group and x.levels.get("order") == "forward"]
    shared = {(name, chosen.levels.get(name)) for name in prompt_factors(plan)}
    zero_shot = [each for each in others if each.group is None]
    zero_shot.sort(key=lambda each: -len(shared & each.levels.items()))
    defaults = forward[:1] + zero_shot[:1]
    return max(defaults, key=lambda each: merits[each.name], default=others[0]).name


def _warn_if_zero_shot_is_better(
    standings: _Standings, use: Confirmation, observer: Observer
) -> None:
    merits = standings.merits
    zero_shot = [each.name for each in standings.plan.conditions if each.group is None]
    best = max(zero_shot, key=merits.__getitem__, default=None)
    if best and best != use.baseline and merits[best] > merits[use.choice]:
        observer.note(
            f"On the run's own items zero-shot beat {use.choice}, with {merits[best]:.1%} "
            f"against {merits[use.choice]:.1%}. Beating {use.baseline} wouldn't make it the "
            "prompt to use."
        )


def _earlier_uses(run: RunFolder, plan: Plan) -> int:
    """In this run, and in the runs beside it that scored or confirmed any of the same rows."""
    data, reserved = plan.study.data, set(plan.reserved)
    uses = max(len(run.manifest().reserved_uses), len(list(run.path.glob(f"confirm-*/{PLAN}"))))
    for path in run.path.resolve().parent.glob(f"*/{MANIFEST}"):
        other = RunFolder(path.parent)
        try:
            manifest, theirs = other.manifest(), other.plan()
        except (InputError, OSError):
            continue
        their_files = theirs.study.data.digests(theirs.study.data.items)
        if other.path == run.path.resolve() or their_files != data.digests(data.items):
            continue
        if reserved & set(theirs.reserved):
            uses += len(manifest.reserved_uses)
        if manifest.records and not manifest.smoke and reserved & set(theirs.items):
            uses += 1
    return uses
