"""Write `analysis.json`, `report.html` and the exports for one or more runs."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

from shotorder import limits
from shotorder.analysis.analyse import analyse
from shotorder.analysis.reality import contrasts
from shotorder.analysis.transfer import transfer
from shotorder.atomic import write_atomically
from shotorder.data.files import Access
from shotorder.errors import CheckError, InputError
from shotorder.report import figures, page
from shotorder.report.consistency import write_judge_report
from shotorder.report.exports import write_exports
from shotorder.report.findings import Analysis, findings, transfer_sentence
from shotorder.report.flips import flipping_items
from shotorder.report.provenance import provenance
from shotorder.report.tables import tables
from shotorder.store.folder import ANALYSIS, REPLIES, REPORT, RunFolder
from shotorder.store.formats import Calls, json_text
from shotorder.store.results import Results, read_full_grid
from shotorder.study.schema import RowId


def write_report(
    folders: Sequence[RunFolder],
    out: Path,
    export: bool = False,
    texts: Mapping[RowId, str] | None = None,
    access: Access | None = None,
) -> dict[str, list[str]]:
    """Returns the findings. They are about the first run; the others are compared with it."""
    if len(folders) > limits.COMPARED_RUNS:
        raise InputError(f"A report compares at most {limits.COMPARED_RUNS} runs")
    if len({folder.path.resolve() for folder in folders}) < len(folders):
        raise InputError("A run is named twice; name each once")
    for folder in folders:
        folder.refuse_unfinished()
    if any(folder.plan().criteria for folder in folders):
        if folders[1:] or texts:
            raise InputError("A judge's report is about one run, and shows no text")
        return write_judge_report(folders[0], out, export, access or Access())
    runs = list(map(_usable, folders))
    names = _names(folders, runs)
    compared = _compared(names, runs)
    analysis, *rest = map(_analysis, folders, runs)
    analysis["transfer"] = compared
    analysis["findings"]["transfer"] = list(map(transfer_sentence, compared))
    results, plan = runs[0], runs[0].plan
    shown = tables(plan, analysis) | {"items": flipping_items(results, texts)}
    write_atomically(out / ANALYSIS, json_text(analysis))
    with page.drawing():
        pictures = dict(figures.pictures(results, analysis))
        html = page.render(
            "study.html",
            title=plan.study.name,
            subtitle=f"{plan.study.model.id}; {len(plan.conditions):,} conditions on "
            f"{len(plan.items):,} items. The item is the unit of every test and interval."
            + (f" Data: {plan.study.data.credit}." if plan.study.data.credit else ""),
            findings=analysis["findings"],
            unavailable=analysis["unavailable"],
            others={n: x["findings"]["real"] for n, x in zip(names[1:], rest, strict=True)},
            pictures=pictures,
            tables=shown,
            has_text=texts is not None,
            is_confirmation=plan.confirmation is not None,
            provenance=provenance(plan, folders[0].manifest()),
        )
        write_atomically(out / REPORT, html)
        if export:
            write_exports(out, pictures, shown)
    return dict(analysis["findings"])


def _usable(folder: RunFolder) -> Results:
    results = read_full_grid(folder).without_failures()
    if not (results.plan.conditions and results.items):
        failures = (folder.manifest().calls or Calls()).failures
        raise CheckError(
            f"Too many answers failed in {folder.path} to compare any: {failures}.\n"
            f"Its private folder has the replies, in {REPLIES}."
        )
    return results


def _analysis(folder: RunFolder, results: Results) -> Analysis:
    manifest = folder.manifest()
    analysis = analyse(results) | {"plan_sha256": manifest.plan_sha256}
    plan, kept = folder.plan(), set(results.items)
    analysis["left_out"] = {
        "conditions": [x.name for x in plan.conditions if x.name not in analysis["conditions"]],
        "items": [item for item in plan.items if item not in kept],
    }
    analysis["confirmations"] = [
        {"folder": use.folder} | _confirmed(folder, use.folder, use.plan_sha256)
        for use in manifest.reserved_uses
    ]
    return analysis | {"findings": findings(results.plan, manifest, analysis)}


def _confirmed(run: RunFolder, name: str, plan_sha256: str) -> dict[str, Any]:
    folder = RunFolder(run.path / Path(name).name)
    try:
        folder.refuse_unfinished()
    except InputError:
        return {}
    results = read_full_grid(folder).without_failures()
    is_usable = results.plan.contrasts and results.items
    if not (
        folder.manifest().plan_sha256 == plan_sha256 and results.plan.confirmation and is_usable
    ):
        return {}
    return results.plan.confirmation.model_dump() | contrasts(results)[0]


def _names(folders: Sequence[RunFolder], runs: Sequence[Results]) -> list[str]:
    models = [Path(run.plan.study.model.id).name for run in runs]
    if len(set(models)) == len(models):
        return models
    return [f"run {n} ({folder.path.resolve().name})" for n, folder in enumerate(folders, 1)]


def _compared(names: Sequence[str], runs: Sequence[Results]) -> list[dict[str, Any]]:
    found = []
    for a, b in permutations(range(len(runs)), 2):
        try:
            found.append({"source": names[a], "target": names[b]} | transfer(runs[a], runs[b]))
        except InputError as error:
            raise InputError(
                f"{names[a]} and {names[b]} can't be compared: {error}.\n"
                "Run one study with each model. Name the sets' rows if `block_tokens` picks them."
            ) from None
    return found
