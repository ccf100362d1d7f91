"""Plans and results as text."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shotorder.backends.spending import dollars
from shotorder.cli.common import printable, say, say_wrapped
from shotorder.cli.ending import finding_of, show_ending
from shotorder.data.dataset import Dataset
from shotorder.data.messages import text_of
from shotorder.data.tools import names_of
from shotorder.errors import brief
from shotorder.plan.experiment import Experiment
from shotorder.report.finding import Finding
from shotorder.report.flips import flips_of, flips_path
from shotorder.report.provenance import describe_reuse, describe_server, describe_spending
from shotorder.report.study_finding import planned_size
from shotorder.report.wording import counted, listed, unit_of
from shotorder.run.first_replies import smoke_replies
from shotorder.store.folder import (
    ANALYSIS,
    CONFIRMED,
    FLIPS,
    PLAN,
    REPORT,
    SEARCH,
    SUMMARY,
    RunFolder,
    read_json,
)
from shotorder.store.formats import Condition, Manifest, Plan

_MOST_ROWS = 40
_MOST_EXAMPLES = 6
_UNITS = {"seconds": "s", "memory_gib": "GiB"}
_SHOWN_FLIPS, _WIDTH = 3, 100


def table(
    headers: Sequence[str], rows: Sequence[Sequence[object]], rest: str, hidden: Sequence[str] = ()
) -> None:
    kept = [n for n, header in enumerate(headers) if header not in hidden]
    headers, rows = [headers[n] for n in kept], [[row[n] for n in kept] for row in rows]
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header, last in zip(headers, rows[-1], strict=True):
        is_number = isinstance(last, int) or str(last).endswith("%")
        drawn.add_column(Text(printable(header)), justify="right" if is_number else "left")
    for row in rows[:_MOST_ROWS]:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 200
    say()
    console.print(drawn)
    if len(rows) > _MOST_ROWS:
        say(f"... and {len(rows) - _MOST_ROWS:,} more in {rest}")


def _share(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _examples(condition: Condition) -> str:
    if condition.item_examples is not None:
        return "each item's own"
    more = " ..." if condition.shots > _MOST_EXAMPLES else ""
    return " ".join(map(str, condition.examples[:_MOST_EXAMPLES])) + more


def _heading(plan: Plan) -> list[str]:
    items = counted(len(plan.items), "item")
    reserved = f", {len(plan.reserved):,} more reserved" * bool(plan.reserved)
    lines = [
        f"{plan.study.name}: {plan.study.model.title}, "
        f"{counted(len(plan.conditions), 'condition')}, {items}{reserved}"
    ]
    if plan.dropped:
        lines.append(f"{len(plan.dropped):,} overlong items were dropped from every condition.")
    return lines + [f"Data: {plan.study.data.credit}"] * bool(plan.study.data.credit)


def show_plan(experiment: Experiment, folder: RunFolder, cost: str) -> None:
    plan, has_tokens = experiment.plan, experiment.encoder.tokenizer is not None
    say("\n".join(_heading(plan)))
    rows = [
        (
            condition.name,
            condition.shots,
            "{} to {}".format(*condition.context_tokens),
            _examples(condition),
        )
        for condition in plan.conditions
    ]
    unknown = [] if has_tokens else ["context tokens"]
    unknown += [] if plan.study.has_examples else ["shots", "examples"]
    table(["condition", "shots", "context tokens", "examples"], rows, PLAN, unknown)
    say_wrapped("", cost)
    if plan.probes or plan.generates_probes:
        later = ", but not those that the model will generate" if plan.generates_probes else ""
        say(f"That includes {len(plan.probes):,} probes in each condition{later}.")
    if len(plan.conditions) > 1 and plan.has_labels and not (plan.criteria or plan.search):
        say_wrapped(planned_size(plan))
    start = plan.tokenization.start_tokens
    if has_tokens:
        say(f"Added before each prompt (BOS): {f'token ids {start}' if start else 'nothing'}.")
    first = next(
        (condition for condition in plan.conditions if condition.shots), plan.conditions[0]
    )
    case = experiment.case(first.name, plan.items[0])
    say(f"\nThe exact prompt of {case.location}, between the marks:")
    if not has_tokens:
        for message in case.request.messages or []:
            say(f"{message['role']}: >>>{text_of(message)}<<<")
        if case.request.tools:
            say(f"tools: {', '.join(names_of(case.request.tools))}")
    else:
        say("\n".join(f">>>{context}<<<" for context in dict.fromkeys(case.request.contexts)))
    scored = [candidate for candidate in case.request.candidates if candidate.scored]
    if scored:
        say("\nCandidates:")
    for position, candidate in enumerate(scored):
        gold = "  (gold)" if position == case.item.gold else ""
        say(f"  {case.request.continuations[position]!r}  tokens {candidate.targets}{gold}")
    say(f"\nThe plan is frozen in {folder.path / PLAN}; `shotorder run` accepts that file.")


def show_run(
    folder: RunFolder,
    dataset: Dataset,
    is_verbose: bool,
    finding: Finding | None = None,
    run: Path | None = None,
) -> None:
    """A confirmation is given its `finding`, and the `run` that the next command names."""
    plan, manifest = folder.plan(), folder.manifest()
    if manifest.smoke:
        _show_smoke(folder)
        return
    finding = finding or finding_of(folder)
    if is_verbose:
        (_show_search_rounds if plan.search else _show_tables)(folder)
        say_wrapped("", *finding.evidence, *_checks(manifest), "")
    notes = [*_assurances(folder), *_paths(folder, manifest)]
    flips = [] if plan.search else _flips(folder, dataset)
    show_ending(_heading(plan), finding, run or folder.path, notes, flips)


def _show_smoke(folder: RunFolder) -> None:
    plan, manifest = folder.plan(), folder.manifest()
    say("\n".join(_heading(plan)))
    say("Smoke run: only the first two items were scored, so these counts are not results.")
    _show_tables(folder)
    say()
    for reply in smoke_replies(folder):
        say(f"{reply.location}\n  reply: {reply.text}\n  read:  {reply.reading}\n")
    say_wrapped(*_checks(manifest))
    if plan.generates_probes:
        say("That leaves out sampling and scoring the generated probes.")
    say("\n".join(_paths(folder, manifest)))


def _show_tables(folder: RunFolder) -> None:
    plan, manifest, summary = folder.plan(), folder.manifest(), read_json(folder.path / SUMMARY)
    rows = []
    for condition in plan.conditions:
        counts = summary["conditions"][condition.name]
        correct = f"{counts['correct']}/{counts.get('labelled', counts['n'])}"
        predicted, accuracy = counts["predicted"], _share(counts["accuracy"], ".1%")
        shown = " / ".join(map(str, predicted[:12])) + (" ..." if len(predicted) > 12 else "")
        failed = [counts["failed"]] if manifest.calls else []
        rows.append((condition.name, _examples(condition), correct, accuracy, shown, *failed))
    analysis = {} if manifest.smoke else read_json(folder.path / ANALYSIS)
    if constant := analysis.get("constant"):
        failed = [""] if manifest.calls else []
        rows.insert(0, ("(constant)", "", "", _share(constant["accuracy"], ".1%"), "", *failed))
    names = " / ".join(plan.choices or plan.study.prompt.answers or [])
    predicted_header = f"predicted {names if 0 < len(names) <= 40 else 'per choice'}"
    headers = ["condition", "examples", "correct", "accuracy", predicted_header, "failed"]
    is_unlabelled = all(counts["accuracy"] is None for counts in summary["conditions"].values())
    hidden = ["correct", "accuracy"] if is_unlabelled else []
    hidden += [] if plan.study.has_examples else ["examples"]
    hidden += [predicted_header] if plan.study.is_free_text else []
    table(headers[: len(rows[0])], rows, SUMMARY, hidden)
    if summary["contrasts"] and not plan.criteria:
        keys = ["a", "b", "gains", "losses", "flips"]
        pairs = [
            [*(contrast[key] for key in keys), _share(contrast["delta"], "+.1%")]
            for contrast in summary["contrasts"]
        ]
        table(
            ["from", "to", *keys[2:], "change"],
            pairs,
            SUMMARY,
            ["gains", "losses", "change"] * is_unlabelled,
        )


def _show_search_rounds(folder: RunFolder) -> None:
    rows = [
        (n, len(logged_round.merits), logged_round.items, logged_round.tokens, logged_round.leader)
        for n, logged_round in enumerate(folder.search_log().rounds, 1)
    ]
    table(["round", "candidates", "items each", unit_of(folder.plan()), "leader"], rows, SEARCH)


def _short(text: str, width: int) -> str:
    """Keep both ends, since a question stands at one of them."""
    text, half = " ".join(text.split()), max(width // 2 - 3, 20)
    return text if len(text) <= 2 * half + 5 else f"{text[:half]} ... {text[-half:]}"


def _flips(folder: RunFolder, dataset: Dataset) -> list[list[str]]:
    """A few lines for each of the first inputs whose answer changed."""
    flips = flips_of(folder, dataset)[:_SHOWN_FLIPS] if flips_path(folder) else []
    leads = (f"  {flip.location} (id {brief(flip.item)}): " for flip in flips)
    return [
        [
            lead + _short(flip.text, _WIDTH - len(lead)),
            *(
                f"    {names}: {_short(answer, _WIDTH - len(names) - 6)}"
                for names, answer in flip.by_answer[:_SHOWN_FLIPS]
            ),
        ]
        for lead, flip in zip(leads, flips, strict=True)
    ]


def _assurances(folder: RunFolder) -> Iterator[str]:
    """Say what failed, what it cost and what was checked. A search's test counts too."""
    manifests = [folder.manifest()]
    manifests += [RunFolder(folder.path / CONFIRMED).manifest()] if folder.plan().search else []
    said, calls = [], [manifest.calls for manifest in manifests if manifest.calls]
    if calls:
        failures = sum((Counter(of_part.failures) for of_part in calls), Counter[str]())
        failed = listed(f"{number:,} {why}" for why, number in failures.items())
        said.append(f"The model gave {counted(sum(x.answers for x in calls), 'answer')}.")
        said += [f"Some failed, and count as no score: {failed}."] * bool(failed)
    if None not in (costs := [manifest.cost_usd for manifest in manifests]):
        said.append(f"The calls cost {dollars(sum(filter(None, costs)))}.")
    if cached := sum(x.usage.cached_tokens or 0 for x in calls if x.usage):
        said.append(f"{cached:,} input tokens were cached.")
    if checked := sum(x.verification.records for x in manifests if x.verification):
        records = sum(manifest.records for manifest in manifests)
        said.append(f"lm-eval checked {checked:,} of the {records:,} scored prompts, and agrees.")
    yield from filter(None, [" ".join(said)])
    if reused := describe_reuse(folder):
        yield f"Reused: {reused}."


def _paths(folder: RunFolder, manifest: Manifest) -> Iterator[str]:
    yield f"Run folder: {folder.path}"
    if manifest.private_folder:
        private = os.path.normpath(folder.path / manifest.private_folder)
        has_flips = (Path(private) / FLIPS).is_file()
        yield f"Private text: {private}" + f" ({FLIPS} has every changed answer)" * has_flips
    if not manifest.smoke:
        yield f"Report: {folder.path / REPORT}"


def _checks(manifest: Manifest) -> Iterator[str]:
    engine, verification = manifest.engine, manifest.verification
    if manifest.calls:
        failed = ", ".join(f"{n:,} {why}" for why, n in manifest.calls.failures.items())
        failures = f"These failed, and weren't scored: {failed}." if failed else "None failed."
        yield f"{manifest.calls.answers:,} answers in {manifest.total_seconds:.0f} s. {failures}"
        if engine and (writer := engine.details.get("writer")):
            pace = "many replies at once" if writer == "tree" else "one reply at a time"
            yield f"The model wrote {pace} ({writer} path)."
        for subject, text in describe_spending(manifest):
            yield (f"{subject.removesuffix(' (as stated)')}: {text}.")
    elif engine:
        yield (
            f"Engine {engine.used} ({engine.path} path): {manifest.tokens_computed:,} tokens in "
            f"{manifest.scoring_seconds:.1f} s. Whole run: {manifest.total_seconds:.0f} s, "
            f"{manifest.peak_memory_gib:.2f} GiB. Near ties: {manifest.near_ties}."
        )
    for path, reason in list(engine.details.get("rejected", {}).items() if engine else ())[-1:]:
        yield f"The faster {path} path doesn't hold for this model: {reason}."
    for subject, text in describe_server(manifest):
        yield f"{subject.removesuffix(' (as stated)')}: {text}."
    if verification and verification.records:
        yield (
            f"lm-eval agrees on {verification.records:,} of {manifest.records:,} records "
            f"({verification.candidates:,} candidates, {verification.seconds:.1f} s): largest gap "
            f"{manifest.largest_parity_gap:.2g} per token, tolerance {verification.tolerance:.2g}."
        )
        if finished := verification.finished_prompts:
            yield (
                f"In {len(finished)} conditions it scored our finished prompt, not one of its own."
            )
    elif verification:
        yield ("lm-eval verified no record.")
    if noise := manifest.noise:
        yield (
            f"{noise.dtype} noise, on {noise.records} records against float32: scores moved by up "
            f"to {noise.largest_gap:.2g} per token (mean {noise.mean_gap:.2g}), and "
            f"{noise.changed_predictions} predictions changed. Effects that small may be noise."
        )
    if projection := manifest.projection:
        limits = [
            f"{value:g} {_UNITS[key]}"
            for key, value in manifest.budget.items()
            if value and key in _UNITS
        ]
        yield (
            f"Projected full run: {projection['seconds']:.0f} s ({projection['fixed_seconds']:.0f} "
            f"fixed + {projection['scoring_seconds']:.0f} scoring + "
            f"{projection['verifying_seconds']:.0f} verifying) and "
            f"{projection['memory_gib']:.2f} GiB. "
            + (
                f"That is within the budget of {' and '.join(limits)}."
                if limits
                else "No limit of time or memory is set."
            )
        )
        if "prompt_tokens" in projection:
            yield (_projected_cost(projection, manifest.budget.get("usd")))


def _projected_cost(projection: dict[str, float], cap: float | None) -> str:
    tokens = (
        f"It would take about {projection['prompt_tokens']:,.0f} tokens in prompts and "
        f"{projection['completion_tokens']:,.0f} written"
    )
    if (usd := projection.get("usd")) is None:
        return f"{tokens}. No price is known for this model; give it with --price IN OUT."
    over = f" That is over the cap of {dollars(cap)}." if cap is not None and usd > cap else ""
    return f"{tokens}, and cost about {dollars(usd)}.{over}"
