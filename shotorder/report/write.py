"""Write `analysis.json`, `report.html` and the exports for one or more runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shotorder import limits
from shotorder.atomic import write_atomically
from shotorder.choose.standings import confirmations
from shotorder.choose.votes import vote_tests
from shotorder.data.files import Access
from shotorder.errors import CheckError, InputError
from shotorder.report import page
from shotorder.report.comparison import figures as joint_figures
from shotorder.report.comparison.findings import JointReport, carried, transfer_sentence
from shotorder.report.comparison.markup import markdown_lines
from shotorder.report.consistency import write_judge_report
from shotorder.report.finding import Finding
from shotorder.report.page import EXPORTS, left_over, write_exports
from shotorder.report.provenance import provenance
from shotorder.report.remedies import write_vote_report
from shotorder.report.search import write_search_report
from shotorder.report.sections import Bullets, Definitions, Details
from shotorder.report.study_finding import findings
from shotorder.report.study_page import StudyPage, joint_sections
from shotorder.report.table import ReportTable
from shotorder.stats.analyse import Analysis, ConfirmationResult, LeftOut, analyse
from shotorder.stats.document import as_document
from shotorder.stats.effects import contrasts
from shotorder.store.folder import ANALYSIS, REPLIES, REPORT, RunFolder
from shotorder.store.formats import Calls
from shotorder.store.json_text import json_text
from shotorder.store.results import Results, read_parts, without_failures


@dataclass(frozen=True)
class JointFinding:
    """What the terminal shows of several runs."""

    # As lines of Markdown.
    table: list[str]
    paragraphs: list[str]


def write_report(
    folders: Sequence[RunFolder],
    out: Path,
    export: bool = False,
    texts: ReportTable | None = None,
    access: Access | None = None,
) -> Finding | JointFinding:
    if len(folders) > limits.COMPARED_RUNS:
        raise InputError(f"A report compares at most {limits.COMPARED_RUNS} runs")
    if len({folder.path.resolve() for folder in folders}) < len(folders):
        raise InputError("A run is named twice; name each once")
    for folder in folders:
        folder.refuse_unfinished()
    if len(folders) == 1 and folders[0].plan().search:
        return write_search_report(folders[0], out, export, texts)
    for folder in folders:
        if (use := folder.plan().confirmation) and use.is_of_search:
            raise InputError(f"{folder.path} is part of a search; report on the folder above it")
    for folder in folders:
        if (vote := folder.plan().vote) and len(folders) > 1:
            raise InputError(f"{folder.path} tests a vote, and can't be compared; name it alone")
        if vote:
            return write_vote_report(folder, vote, out, export, texts)
    if judged := [folder for folder in folders if folder.plan().criteria]:
        if len(folders) > 1:
            raise InputError(
                f"{judged[0].path} is a judge's run, and a judge's report is about one run. "
                "Name it alone"
            )
        return write_judge_report(folders[0], out, export, access or Access(), texts)
    if len(folders) > 1:
        return write_joint_report(folders, out, export, texts)
    results = _usable(folders[0])
    analysis = run_analysis(folders[0], results)
    with page.drawing():
        votes = list(vote_tests(folders[0]))
        study_page = StudyPage.of(results, folders[0].manifest(), analysis, texts, votes=votes)
        tested = {"votes": votes} if votes else {}
        _write_analysis(out, analysis, findings=study_page.findings, transfer=[], **tested)
        title, origin = study_page.plan.study.name, provenance(folders[0])
        page.write_page(
            out / REPORT, title, study_page.subtitle, list(study_page.sections()), origin
        )
        if export:
            write_exports(out, study_page.pictures, study_page.tables)
    return study_page.findings


@page.drawing()
def write_joint_report(
    folders: Sequence[RunFolder], out: Path, export: bool, texts: ReportTable | None = None
) -> JointFinding:
    runs = list(map(_usable, folders))
    analyses = list(map(run_analysis, folders, runs))
    for folder, analysis in zip(folders, analyses, strict=True):
        if not analysis.labelled:
            raise InputError(f"Runs are compared by accuracy, and {folder.path} has no labels")
    joint = JointReport.of(folders, [run.labelled_only for run in runs], analyses)
    first = StudyPage.of(runs[0], folders[0].manifest(), analyses[0], texts, joint.transfers)
    transfers = list(map(transfer_sentence, joint.transfers))
    _write_analysis(
        out,
        analyses[0],
        findings=first.findings,
        transfer=joint.transfers,
        comparison=joint.comparison,
    )
    pictures = dict(joint_figures.pictures(joint.comparison))
    by_run = {
        name: findings(run, folder.manifest(), analysis)
        for name, folder, run, analysis in zip(joint.names, folders, runs, analyses, strict=True)
    }
    openings = [
        Details(
            f"{name}: {said.real[0]}",
            [
                Bullets([*said.real[1:], *said.also, *said.cautions]),
                Definitions(provenance(folder)),
            ],
        )
        for (name, said), folder in zip(by_run.items(), folders, strict=True)
    ]
    sections = list(joint_sections(joint, pictures, carried(transfers), first, openings))
    page.write_page(out / REPORT, joint.title, joint.subtitle, sections, provenance(folders[0]))
    paragraphs = [joint.matrix.caption, *joint.sentences]
    paragraphs += [
        f"Caution for {name}: {sentence}"
        for name, run in zip(joint.names, runs, strict=True)
        for sentence in run.plan.caution_sentences
    ]
    if export:
        joint.write_table(out / EXPORTS)
        # One run's own files would pass for those of all, so they are in its folder alone.
        joined = {"transfer", *(["items"] if texts else [])}
        pictures |= {name: x for name, x in first.pictures.items() if name in joined}
        tables = joint.tables | {name: x for name, x in first.tables.items() if name in joined}
        written = write_exports(out, pictures, tables)
        for n, within in enumerate(joint.export_folders()):
            # One at a time, as a hundred runs' figures wouldn't fit in memory.
            study_page = StudyPage.of(runs[n], folders[n].manifest(), analyses[n])
            written += write_exports(out, study_page.pictures, study_page.tables, within)
        paragraphs += left_over(out, written)
    return JointFinding(markdown_lines(joint.matrix), paragraphs)


def _write_analysis(out: Path, analysis: Analysis, **more: object) -> None:
    write_atomically(out / ANALYSIS, json_text(as_document(analysis) | as_document(more)))


def _usable(folder: RunFolder) -> Results:
    (results,) = without_failures(read_parts(folder))
    if results.is_empty:
        failures = (folder.manifest().calls or Calls()).failures
        raise CheckError(
            f"Too many answers failed in {folder.path} to compare any: {failures}.\n"
            f"Its private folder has the replies, in {REPLIES}."
        )
    return results


def run_analysis(folder: RunFolder, results: Results) -> Analysis:
    plan, manifest = folder.plan(), folder.manifest()
    kept_conditions, kept_items = (
        {condition.name for condition in results.plan.conditions},
        set(results.items),
    )
    left_out = LeftOut(
        conditions=[
            condition.name for condition in plan.conditions if condition.name not in kept_conditions
        ],
        items=[item for item in plan.items if item not in kept_items],
    )
    if (left_out.items or left_out.conditions) and plan.has_labels:
        accuracy = read_parts(folder)[0].labelled_only.credit.mean()
        left_out = replace(left_out, accuracy_if_wrong=float(accuracy))
    confirmed = [_confirmed(*use) for use in confirmations(folder)]
    return analyse(results, manifest.plan_sha256, left_out, confirmed)


def _confirmed(name: str, folder: RunFolder | None) -> ConfirmationResult:
    results = without_failures(read_parts(folder))[0] if folder else None
    if not (
        results and results.plan.confirmation and results.plan.contrasts and results.labelled.any()
    ):
        return ConfirmationResult(name)
    return ConfirmationResult(name, results.plan.confirmation, contrasts(results)[0])
