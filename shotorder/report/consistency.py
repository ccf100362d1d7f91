"""A judge's consistency report as sentences, tables and a page."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from shotorder.atomic import write_atomically
from shotorder.data.files import Access
from shotorder.judge.advice import baseline_of
from shotorder.judge.assess import check, subject, with_majorities
from shotorder.judge.from_run import run_scores
from shotorder.judge.schema import Assessment, Report, Settings
from shotorder.judge.scores import Scores
from shotorder.report import figures, page
from shotorder.report.exports import write_exports
from shotorder.report.numbers import count, decimal, p_value, percent
from shotorder.report.provenance import provenance
from shotorder.report.tables import Table, table_of
from shotorder.store.folder import ANALYSIS, REPORT, RunFolder
from shotorder.store.formats import json_text

_MOST_DRAWN = 24


def effects(part: Assessment) -> Iterator[str]:
    for each in part.example_set_analysis:
        if each.bias_direction in ("LENIENCY", "SEVERITY"):
            leaning = "lenient" if each.bias_direction == "LENIENCY" else "severe"
            yield (
                f"Set {each.example_set_id} is {leaning}: "
                f"{each.mean_score_shift_vs_baseline:+.2f} against {baseline_of(part)}."
            )
    if pair := part.example_set_difference:
        yield (
            f"Set {pair.sets[1]} scores {pair.difference:+.2f} against set {pair.sets[0]} "
            + (f"(p = {p_value(pair.p)})." if pair.p else "on every item.")
        )
    for effect in part.ordering_effects[:1]:
        if effect.primacy_effect_detected:
            yield "Scores follow the first example's grade (primacy)."
        if effect.recency_effect_detected:
            yield "Scores follow the last example's grade (recency)."
    yield from (each.description for each in part.overfitting_signals or [])
    if noise := part.noise:
        yield (
            f"Identical prompts disagree {percent(noise.disagreement)} of the time (standard "
            f"deviation {noise.standard_deviation:.2f}); that noise is allowed for."
        )
    yield from part.cautions


def findings(report: Report) -> dict[str, list[str]]:
    said = [(subject(part), list(effects(part))) for part in report.parts or [report]]
    common = [sentence for sentence in said[0][1] if all(sentence in own for _, own in said)]
    named = [f"{name}: {x}" for name, own in said for x in own if x not in common]
    named += [f"All parts: {sentence}" if report.parts else sentence for sentence in common]
    return {"verdict": report.verdict, "effects": named, "review": report.review}


def _tables(part: Assessment) -> dict[str, Table]:
    stored = part.model_dump()
    items = sorted(
        (each | (each["score_range"] or {}) for each in stored["per_item_analysis"]),
        key=lambda each: (each["stability"] != "UNSTABLE", -(each["score_variance"] or 0)),
    )
    orderings = [
        each | {"moved": len(each["affected_item_positions"])}
        for each in stored["ordering_effects"]
    ]
    return {
        "recommendations": table_of(
            "Recommendations",
            stored["recommendations"],
            priority=("priority", str),
            description=("advice", str),
            rationale=("why", str),
        ),
        "excluded": table_of(
            "Configurations left out",
            stored["excluded_configurations"],
            example_config_id=("configuration", str),
            completed=("completed", count),
            reason=("why", str),
        ),
        "sets": table_of(
            "Example sets",
            stored["example_set_analysis"],
            f"Baseline: {' and '.join(part.baseline) or 'none'}.",
            example_set_id=("set", str),
            mean_score_shift_vs_baseline=("shift", decimal),
            p_holm=("Holm p", p_value),
            bias_direction=("bias", str),
            items_with_shift_count=("items shifted", count),
            representativeness_flag=("against the pool", str),
        ),
        "orderings": table_of(
            "Orderings",
            orderings,
            "Primacy and recency are fitted over all orderings together.",
            ordering_id=("ordering", str),
            position_bias_magnitude=("shift, as a share of the scale", percent),
            moved=("items moved", count),
            primacy_effect_detected=("primacy", str),
            recency_effect_detected=("recency", str),
        ),
        "items": table_of(
            "Items, least stable first",
            items,
            item_id=("item", str),
            min=("lowest", "{:g}".format),
            max=("highest", "{:g}".format),
            stability=("stability", str),
            example_set_sensitivity=("to the set", str),
            ordering_sensitivity=("to the order", str),
            cannot_assess_flip=("flips to cannot assess", str),
        ),
    }


def write_page(
    path: Path,
    report: Report,
    parts: Sequence[Scores],
    title: str,
    origin: Iterable[tuple[str, str]],
    export: bool = False,
) -> None:
    with page.drawing():
        sections: list[dict[str, Any]] = [
            {
                "name": subject(found),
                "effects": list(effects(found)),
                "pictures": dict(figures.judge_pictures(scores) if n < _MOST_DRAWN else []),
                "tables": _tables(found),
                "unavailable": found.unavailable,
            }
            for n, (found, scores) in enumerate(zip(report.parts or [report], parts, strict=True))
        ]
        html = page.render(
            "consistency.html",
            title=title,
            subtitle="Does this judge's score depend on its examples and their order?",
            report=report,
            sections=sections,
            provenance=origin,
        )
        write_atomically(path, html)
        for n, section in enumerate(sections, 1) if export else ():
            pictures, tables = (
                {f"part-{n}-{name}": each for name, each in section[kind].items()}
                for kind in ("pictures", "tables")
            )
            write_exports(path.parent, pictures, tables)


def write_judge_report(
    folder: RunFolder, out: Path, export: bool, access: Access
) -> dict[str, list[str]]:
    """What `run` and `report` write for a judge: the check, at its default settings."""
    parts, plan = with_majorities(list(run_scores(folder, access)), Settings()), folder.plan()
    report = check(parts, Settings())
    write_atomically(
        out / ANALYSIS, json_text(report.model_dump() | {"findings": findings(report)})
    )
    origin = provenance(plan, folder.manifest())
    write_page(out / REPORT, report, parts, plan.study.name, origin, export)
    return findings(report)
