"""Run the real planner, search and reply reader again, and compare with what a run stored.

This shows a forgery, but not a bug in that code. It also hands the data to the audit's own checks.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from shotorder.audit.draws import DrawnSet, PartDraw
from shotorder.audit.log import AuditLog
from shotorder.audit.prompts import ConditionData, Prompts
from shotorder.choose.halving import Halving
from shotorder.choose.space import anchors_of
from shotorder.choose.votes import tally
from shotorder.data.dataset import Dataset
from shotorder.data.rows import ExampleRow
from shotorder.plan.draw import Draw
from shotorder.plan.experiment import Experiment
from shotorder.plan.factors import ListFactor, factors_of
from shotorder.plan.schedule import Cells
from shotorder.run.distances import ballots_of, distances_of
from shotorder.run.opening import PinnedStudy
from shotorder.run.reply_log import CallKey
from shotorder.score.replies import ReplyReader
from shotorder.stats.document import as_document
from shotorder.store.documents import Ballots, Distances, SearchLog
from shotorder.store.folder import ANALYSIS, BALLOTS, DISTANCES, PLAN, SEARCH, RunFolder, read_json
from shotorder.store.formats import Answer, Condition, Plan, Search
from shotorder.store.results import Results, read_block
from shotorder.study.designs import Design
from shotorder.study.values import RowId

# Merits are stored with six decimals, and another machine may round them the other way.
_ROUNDING = 1.5e-6


class _UnscoredError(Exception):
    """The replayed search asks for a cell that the run doesn't have."""


@dataclass(frozen=True)
class Replay:
    stored: Plan
    experiment: Experiment

    @classmethod
    def of(cls, plan: Plan, dataset: Dataset) -> "Replay":
        study = PinnedStudy(dataset, None, plan.confirmation, plan.search, retrieved=plan.retrieved)
        return cls(plan, study.derive(is_frozen=True))

    def check_plan(self, log: AuditLog) -> None:
        stored, derived = self.stored.stored(), self.experiment.plan.comparable_with(self.stored)
        by_name = [{x["name"]: x for x in plan["conditions"]} for plan in (stored, derived)]
        for plan in (stored, derived):
            plan["conditions"] = [condition["name"] for condition in plan["conditions"]]
        log.compare(PLAN, "", stored, derived)
        for name in filter(by_name[1].__contains__, by_name[0]):
            log.compare(f"{PLAN}, condition {name}", "", by_name[0][name], by_name[1][name])

    @cached_property
    def prompts(self) -> Prompts:
        """Of the replayed plan, which has layouts even if an earlier release stored none."""
        experiment = self.experiment
        data = {
            name: ConditionData(
                builder.draw.items,
                partial(_example, builder.draw),
                builder.style.rubric or "",
                builder.style.grade_names,
            )
            for name, builder in experiment.builders.items()
        }
        return Prompts(
            experiment.plan, experiment.dataset, experiment.files, data, experiment.probes
        )

    def draws(self) -> list[PartDraw]:
        parts = []
        for _, of_part in groupby(
            self.experiment.builders.values(), lambda builder: id(builder.draw)
        ):
            builders = list(of_part)
            drawn, labelling = builders[0].draw, builders[0].draw.labelling
            sides = labelling.sides
            parts.append(
                PartDraw(
                    [builder.condition for builder in builders],
                    sides.rows,
                    sides.pool,
                    sides.of_items,
                    sides.named_rows,
                    sides.groups.first,
                    [
                        DrawnSet(example_set.name, example_set.members, example_set.by_item)
                        for example_set in drawn.sets
                    ],
                    partial(_example, drawn),
                    partial(self._candidates, drawn),
                    labelling.example,
                )
            )
        return parts

    def designs(self) -> dict[str, Sequence[Design]]:
        study, profile = self.experiment.plan.study, self.experiment.draw.profile
        return {
            factor.name: factor.designs
            for factor in factors_of(study, profile)
            if isinstance(factor, ListFactor)
        }

    @property
    def anchors(self) -> tuple[str, str | None]:
        """Return a search's first prompt, and zero-shot if that is another one."""
        return anchors_of(self.experiment.plan)

    def check_search(self, run: RunFolder, search: Search, log: AuditLog) -> int:
        """Returns how many items the search could have used."""
        logs: list[SearchLog] = []
        halving = Halving(self.experiment, search, logs.append)

        def results(cells: Cells) -> list[Results]:
            parts = read_block(run, self.stored, cells)
            if not all(part.table.is_asked.all() for part in parts):
                raise _UnscoredError
            return parts

        try:
            for _ in halving.rounds(results):
                pass
        except _UnscoredError:
            log.add(SEARCH, "the search's rules call for records that the run doesn't have")
        else:
            stored, replayed = run.search_log(), logs[-1]
            log.compare(SEARCH, "", stored.stored(), _snapped(replayed.stored(), stored.stored()))
            entered = [
                [list(logged_round.merits) for logged_round in search_log.rounds]
                for search_log in (stored, replayed)
            ]
            log.compare(SEARCH, "the order of the candidates", *entered)
        return halving.labelled_items

    def check_vote(self, run: RunFolder, log: AuditLog) -> None:
        if (vote := self.stored.vote) and (run.path / ANALYSIS).is_file():
            test, answers = tally(run, vote)
            derived = as_document({"vote": test, "answers": answers})
            stored = {key: read_json(run.path / ANALYSIS).get(key) for key in derived}
            log.compare(ANALYSIS, "", stored, _snapped(derived, stored))
            log.notes.append(f"Counted {len(answers):,} votes again.")

    def read_reply(self, condition: Condition, item: RowId, reply: str) -> Answer:
        asked = self.experiment.case(condition.name, item).item
        return self._reader.read(reply, asked, condition.criterion)

    def check_distances(
        self, run: RunFolder, replies: Mapping[CallKey, str] | None, log: AuditLog
    ) -> None:
        """Without the replies, reading shows only that the distances fit the records' answers."""
        read_block(run, self.stored)
        ballots = run.read(Ballots, BALLOTS) if self.stored.has_ballots else None
        if replies is not None and self.stored.has_distances:
            derived = distances_of(self.experiment, run, replies.__getitem__)
            log.compare(DISTANCES, "", run.read(Distances, DISTANCES).stored(), derived.stored())
        if replies is not None and ballots:
            cast = ballots_of(self.experiment, replies.get)
            log.compare(BALLOTS, "", ballots.stored(), cast.stored())

    def right_answers(self, condition: Condition, item: RowId) -> list[str] | None:
        """Return the right free-text answers before hashing, or None if they can't be listed."""
        return self._reader.right_answers(self.prompts.item(condition, item))

    @cached_property
    def _reader(self) -> ReplyReader:
        reader = self.experiment.reader
        return reader if self.stored.has_positions else reader.for_free_text()

    def _candidates(self, drawn: Draw) -> dict[int, int | None]:
        wanted, labelling = self.experiment.plan.study.examples, drawn.labelling
        candidates = labelling.candidates(wanted, labelling.sides.of_pool)
        if wanted.select != "balanced":
            return dict.fromkeys(candidates.walk)
        names, class_of = candidates.classes()
        classes = {index: class_of(index) for index in candidates.walk}
        return {index: label for index, label in classes.items() if label in range(len(names))}


def _example(drawn: Draw, item: RowId, example: RowId) -> ExampleRow:
    return drawn.examples.get((item, example)) or drawn.examples[None, example]


def _snapped(replayed: Any, stored: Any) -> Any:
    """`replayed`, with each number that only rounding could have changed as `stored` has it."""
    if isinstance(replayed, float) and isinstance(stored, float):
        is_near = math.isclose(replayed, stored, rel_tol=0, abs_tol=_ROUNDING)
        return stored if is_near else replayed
    if isinstance(replayed, Mapping) and isinstance(stored, Mapping):
        return {key: _snapped(value, stored.get(key)) for key, value in replayed.items()}
    if isinstance(replayed, list) and isinstance(stored, list) and len(replayed) == len(stored):
        return list(map(_snapped, replayed, stored))
    return replayed
