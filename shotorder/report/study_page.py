"""The sections of a study's page, and those that a report of several runs puts before them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from shotorder.choose.votes import VoteTest
from shotorder.report import figures
from shotorder.report.comparison.findings import JointReport
from shotorder.report.findings import StudyFindings, findings
from shotorder.report.flips import flipping_items
from shotorder.report.plotting import Picture
from shotorder.report.remedies import remedy_tables
from shotorder.report.sections import (
    Block,
    Details,
    Folded,
    Paragraph,
    Section,
    aside,
    finding,
    prompt_section,
)
from shotorder.report.table import ReportTable
from shotorder.report.tables import tables
from shotorder.report.wording import counted, file_name
from shotorder.stats.analyse import Analysis
from shotorder.stats.ranking import Transfer
from shotorder.store.formats import Manifest, Plan
from shotorder.store.results import Results

_MOST_DRAWN_PAIRS = 2


@dataclass(frozen=True)
class StudyPage:
    plan: Plan
    findings: StudyFindings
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
        return cls(
            results.plan,
            findings(results, manifest, analysis, transfers, votes),
            analysis.unavailable,
            dict(figures.pictures(results, analysis, transfers)),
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
        said, picture, table = self.findings, self.pictures.get, self.tables.get
        paragraphs = [
            said.real[:1],
            said.real[1:],
            said.cautions,
            said.factors,
            said.position,
            said.remedies,
        ]
        yield finding(*map(Paragraph, [*paragraphs, said.choice, said.size]))
        if said.factors:
            factors = list(map(file_name, self.plan.factors))
            names = [*(f"{name}-curve" for name in factors), *factors]
            blocks: list[Block] = [picture("factor-effects"), table("flip-rates")]
            by_position = [x for name in names for x in (picture(name), table(name))]
            if any(by_position):
                yield Section("Does position matter?", by_position)
            yield Section("What matters most?", [*blocks, table("accuracy-spread")])
        if table("remedies") or table("tested-remedies"):
            yield Section("What should I ship?", [table("remedies"), table("tested-remedies")])
        yield prompt_section(self.plan.study)
        items = table("items") if self.has_text else Folded(table("items"))
        if not self.plan.has_labels:
            yield Section("Which items flip?", [items])
            return
        blocks = [self._why_not("order_effect"), picture("accuracy"), table("sets")]
        blocks += [
            table("conditions"),
            table("fields"),
            picture("grid"),
            picture("flips"),
            table("contrasts"),
        ]
        blocks += [Folded(table("log-probability"))]
        yield Section("Is it real?", [*blocks, items])
        if self.plan.confirmation:
            return
        blocks = [Paragraph(said.source), self._why_not("slot_pull"), picture("slot-pull")]
        blocks += [Folded(table("slot-pull")), table("label-bias"), picture("variance")]
        blocks += [Folded(table("variance")), table("factors")]
        yield Section("Where does it come from?", blocks)
        blocks = [self._why_not("calibration"), picture("remedies"), Folded(table("calibration"))]
        yield Section("Does calibration help?", blocks)
        blocks = [self._why_not("ranking"), table("selection"), table("ranking")]
        yield Section("Which order?", [*blocks, Folded(table("ranking-by-set"))])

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
    blocks: list[Block] = [
        joint.matrix,
        pictures.get("comparison"),
        pictures.get("comparison-flips"),
    ]
    yield Section(None, [*blocks, Folded(joint.tables.get("comparison"))])
    blocks = [*joint.sentences, joint.tables.get("pairs"), joint.tables.get("differences")]
    yield Section("Which runs differ?", blocks)
    blocks = [*(Paragraph([sentence]) for sentence in carried), first.pictures.get("transfer")]
    if len(joint.transfers) > _MOST_DRAWN_PAIRS:
        blocks.append(
            aside("The figure sets one run against up to six others. The table has every pair.")
        )
    yield Section("Do good orders carry over?", [*blocks, first.tables.get("transfer")])
    yield Section("Each run", runs)
    note = aside(f"{first.subtitle} The rest of this page is about this run alone.")
    yield Section(f"The first run in full: {joint.names[0]}", [note], "part")
    yield from first.sections()
