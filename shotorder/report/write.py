"""Write `analysis.json`, `report.html` and the exports for one or more runs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import permutations
from pathlib import Path

from shotorder import limits
from shotorder.analysis.analyse import Analysis, ConfirmationResult, LeftOut, analyse
from shotorder.analysis.document import as_document
from shotorder.analysis.effects import contrasts
from shotorder.analysis.transfer import Transfer, transfer
from shotorder.atomic import write_atomically
from shotorder.data.files import Access
from shotorder.errors import CheckError, InputError
from shotorder.report import figures, page
from shotorder.report.consistency import write_judge_report
from shotorder.report.exports import write_exports
from shotorder.report.findings import findings
from shotorder.report.flips import flipping_items
from shotorder.report.numbers import counted
from shotorder.report.prompt_text import prompt_parts
from shotorder.report.provenance import provenance
from shotorder.report.tables import tables
from shotorder.store.folder import ANALYSIS, REPLIES, REPORT, RunFolder
from shotorder.store.formats import Calls, ReservedUse, json_text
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
        if len(folders) > 1 or texts:
            raise InputError("A judge's report is about one run, and shows no text")
        return write_judge_report(folders[0], out, export, access or Access())
    runs = list(map(_usable, folders))
    names = _names(folders, runs)
    compared = _compared(names, runs)
    analysis, *rest = map(_analysis, folders, runs)
    results, plan = runs[0], runs[0].plan
    said = findings(results, folders[0].manifest(), analysis, compared)
    others = {
        name: findings(run, folder.manifest(), own).real
        for name, run, folder, own in zip(names[1:], runs[1:], folders[1:], rest, strict=True)
    }
    shown = tables(plan, analysis, compared) | {"items": flipping_items(results, texts)}
    document = as_document(analysis) | as_document({"findings": said, "transfer": compared})
    write_atomically(out / ANALYSIS, json_text(document))
    with page.drawing():
        pictures = dict(figures.pictures(results, analysis, compared))
        html = page.render(
            "study.html",
            title=plan.study.name,
            subtitle=f"{plan.study.model.id}; {counted(len(plan.conditions), 'condition')} on "
            f"{counted(len(plan.items), 'item')}. The item is the unit of every test and interval."
            + (f" Data: {plan.study.data.credit}." if plan.study.data.credit else ""),
            findings=said,
            prompt=prompt_parts(plan.study),
            unavailable=analysis.unavailable,
            others=others,
            pictures=pictures,
            tables=shown,
            has_text=texts is not None,
            is_confirmation=plan.confirmation is not None,
            provenance=provenance(folders[0]),
        )
        write_atomically(out / REPORT, html)
        if export:
            write_exports(out, pictures, shown)
    return asdict(said)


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
    plan, manifest = folder.plan(), folder.manifest()
    kept_conditions, kept_items = {x.name for x in results.plan.conditions}, set(results.items)
    left_out = LeftOut(
        conditions=[each.name for each in plan.conditions if each.name not in kept_conditions],
        items=[item for item in plan.items if item not in kept_items],
    )
    confirmations = [_confirmed(folder, use) for use in manifest.reserved_uses]
    return analyse(results, manifest.plan_sha256, left_out, confirmations)


def _confirmed(run: RunFolder, use: ReservedUse) -> ConfirmationResult:
    folder = RunFolder(run.path / Path(use.folder).name)
    try:
        folder.refuse_unfinished()
    except InputError:
        return ConfirmationResult(use.folder)
    results = read_full_grid(folder).without_failures()
    is_usable = results.plan.confirmation and results.plan.contrasts and results.items
    if not is_usable or folder.manifest().plan_sha256 != use.plan_sha256:
        return ConfirmationResult(use.folder)
    return ConfirmationResult(use.folder, results.plan.confirmation, contrasts(results)[0])


def _names(folders: Sequence[RunFolder], runs: Sequence[Results]) -> list[str]:
    models = [Path(run.plan.study.model.id).name for run in runs]
    if len(set(models)) == len(models):
        return models
    return [f"run {n} ({folder.path.resolve().name})" for n, folder in enumerate(folders, 1)]


def _compared(names: Sequence[str], runs: Sequence[Results]) -> list[Transfer]:
    found = []
    for a, b in permutations(range(len(runs)), 2):
        try:
            found.append(transfer(runs[a], runs[b], names[a], names[b]))
        except InputError as error:
            raise InputError(
                f"{names[a]} and {names[b]} can't be compared: {error}.\n"
                "Run one study with each model. Name the sets' rows if `block_tokens` picks them."
            ) from None
    return found
