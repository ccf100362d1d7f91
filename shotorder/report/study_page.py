"""The sections of a study's page, and those that a report of several runs puts before them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from shotorder.choose.votes import VoteTest
from shotorder.report import figures
from shotorder.report.cautions import noise_of
from shotorder.report.comparison.findings import JointReport
from shotorder.report.finding import Finding
from shotorder.report.flips import flipping_items
from shotorder.report.lead_picture import LEAD, lead_picture
from shotorder.report.plotting import Picture
from shotorder.report.remedies import remedy_tables
from shotorder.report.sections import (
    Block,
    Bullets,
    Details,
    Folded,
    Paragraph,
    Section,
    answer,
    aside,
    evidence_heading,
    folded,
    opening,
    prompt_section,
)
from shotorder.report.study_finding import findings
from shotorder.report.table import ReportTable
from shotorder.report.tables import tables
from shotorder.report.wording import counted, file_name
from shotorder.stats.analyse import Analysis
from shotorder.stats.ranking import Transfer
from shotorder.store.formats import Manifest, Plan
from shotorder.store.results import Results

_MOST_DRAWN_PAIRS, _MOST_OPENING = 2, 4


@dataclass(frozen=True)
class StudyPage:
    plan: Plan
    findings: Finding
    # Why a figure is missing, by its name.
    unavailable: Mapping[str, str]
    pictures: dict[str, Picture]
    tables: dict[str, ReportTable]
    has_text: bool

    @classmethod
    def of(
        cls,
        results: Results,
        manifest: Manifest,
        analysis: Analysis,
        texts: ReportTable | None = None,
        transfers: Sequence[Transfer] = (),
        votes: Sequence[VoteTest] = (),
    ) -> Self:
        by_name = tables(results.plan, analysis, transfers)
        by_name |= remedy_tables("accuracy", analysis.order_remedies, votes)
        lead = lead_picture(results, analysis, noise_of(results, manifest))
        return cls(
            results.plan,
            findings(results, manifest, analysis, votes),
            analysis.unavailable,
            dict(figures.pictures(results, analysis, transfers)) | ({LEAD: lead} if lead else {}),
            by_name | {"items": texts or flipping_items(results)},
            has_text=texts is not None,
        )

    @property
    def subtitle(self) -> str:
        plan, credit = self.plan, self.plan.study.data.credit
        unit = "group" if plan.item_groups else "item"
        return (
            f"{plan.study.model.title}; {counted(len(plan.conditions), 'condition')} on "
            f"{counted(len(plan.items), 'item')}. Every test and interval is over {unit}s."
        ) + (f" Data: {credit}." if credit else "")

    def sections(self) -> Iterator[Section]:
        table = self.tables.get
        remedies = [table("tested-remedies"), Folded(table("remedies"))]
        yield from opening(self.findings, self.pictures.get(LEAD), remedies)
        note = "`shotorder report RUN --text --out DIR` shows their text and their answers."
        has_ids = table("items") and self.tables["items"].rows and not self.has_text
        yield Section("Which items flip?", [table("items"), aside(note if has_ids else None)])
        yield evidence_heading(self.findings.evidence)
        yield from self.evidence()
        yield prompt_section(self.plan.study)

    def evidence(self) -> Iterator[Section]:
        picture, table = self.pictures.get, self.tables.get
        factors = list(map(file_name, self.plan.factors))
        names = [*(f"{name}-curve" for name in factors), *factors]
        yield folded(
            "How often do answers change?",
            picture("factor-effects"),
            table("flip-rates"),
            picture("flips"),
        )
        yield folded(
            "Does position matter?", *(x(name) for name in names for x in (picture, table))
        )
        if not self.plan.has_labels:
            return
        yield folded(
            "Does accuracy change?",
            self._why_not("order_effect"),
            picture("accuracy"),
            *map(table, ("accuracy-spread", "sets", "conditions", "fields", "factors")),
            picture("grid"),
            *map(table, ("contrasts", "log-probability")),
        )
        if self.plan.confirmation:
            return
        yield folded(
            "Which examples sway the answers?",
            self._why_not("slot_pull"),
            picture("slot-pull"),
            *map(table, ("slot-pull", "label-bias")),
            picture("variance"),
            table("variance"),
        )
        yield folded(
            "Does calibration help?",
            self._why_not("calibration"),
            picture("remedies"),
            table("calibration") if picture("remedies") else None,
        )
        yield folded(
            "Which order is best?",
            self._why_not("ranking"),
            *map(table, ("selection", "ranking", "ranking-by-set")),
        )

    def _why_not(self, figure: str) -> Paragraph:
        return aside(self.unavailable.get(figure))


def joint_sections(
    joint: JointReport,
    pictures: Mapping[str, Picture],
    carried: Sequence[str],
    first: StudyPage,
    runs: Sequence[Details],
) -> Iterator[Section]:
    """`carried` says whether good orders carry over, and `runs` has each run's opening."""
    yield answer([joint.headline, *joint.sentences[:_MOST_OPENING]])
    yield Section(None, [joint.matrix, pictures.get("comparison")])
    yield Section("Each run", runs)
    yield evidence_heading()
    yield folded("How often do answers change?", pictures.get("comparison-flips"))
    tables = map(joint.tables.get, ("comparison", "pairs", "differences"))
    yield folded("Which runs differ?", *joint.sentences[_MOST_OPENING:], *tables)
    blocks: list[Block] = [Bullets(carried), first.pictures.get("transfer")]
    if len(joint.transfers) > _MOST_DRAWN_PAIRS:
        blocks.append(
            aside("The figure sets one run against up to six others. The table has every pair.")
        )
    yield folded("Do good orders carry over?", *blocks, first.tables.get("transfer"))
    yield folded(
        "Items that flip in the first run", first.tables["items"] if first.has_text else None
    )
