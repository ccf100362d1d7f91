"""The search's schedule: scout the groups, then keep a third of the candidates in each round."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Literal

import numpy as np
from scipy.special import log_softmax, softmax

from shotorder.choose.space import TokenCounter, search_space
from shotorder.plan.experiment import Experiment
from shotorder.plan.schedule import Cells, Round, full_grid
from shotorder.stats.remedies import batch
from shotorder.store.documents import LoggedRound, SearchLog
from shotorder.store.formats import Search
from shotorder.store.results import Results
from shotorder.store.table import Array

_SCOUTING_TEMPERATURE, _FIRST_TEMPERATURE, _LEAST_TEMPERATURE = 0.7, 0.3, 0.003
# On a candidate's pull towards the right answers, and on its scaling of the scouts' scores.
_RIDGE = np.diag([1.0, 5.0])
Calibration = Literal["none", "batch"]
_SCOUTING_SHARE, _ENTRY_SHARE = 0.15, 1 / 3
_LEAST_ITEMS, _LEAST_SCOUTED, _MOST_SCOUTED = 4, 16, 256
_FINALISTS = 3
# So that rounding in a sum can't break a tie.
_DECIMALS = 6


def promise(scores: Array, worth: Array) -> float:
    """Rate a scout's group. Calibration hints at what another order of its examples can reach."""
    forms = [scores, batch(scores)] if np.isfinite(scores).all() else [scores]
    return float(np.mean([_soft_accuracy(form, worth, _SCOUTING_TEMPERATURE) for form in forms]))


def merit(scores: Array, worth: Array, scouted: Array | None, calibration: str) -> float:
    """Soft accuracy, which hardens into accuracy as the items run out."""
    temperature = max(_LEAST_TEMPERATURE, _FIRST_TEMPERATURE * (1 - len(scores) / len(worth)))
    if scouted is not None and len(scores) < len(scouted):
        scores = _extended(scores, worth, scouted)
    return _soft_accuracy(batch(scores) if calibration == "batch" else scores, worth, temperature)


def _typical(scouts: Array) -> Array | None:
    """The (scout, item, choice) scores' mean. None if the items' choices differ in number."""
    return _centred(scouts).mean(0) if np.isfinite(scouts).all() else None


def batch_offsets(scores: Array) -> list[float]:
    """What batch calibration adds to each choice's score."""
    return list((-log_softmax(scores, axis=-1).mean(0)).tolist())


def _mean_of_labelled(values: Array) -> float:
    labelled = values[np.isfinite(values)]
    return float(labelled.mean()) if len(labelled) else 0.0


def _soft_accuracy(scores: Array, worth: Array, temperature: float) -> float:
    items, choices = scores.shape
    return _mean_of_labelled((softmax(scores / temperature, -1) * worth[:items, :choices]).sum(-1))


def _centred(scores: Array) -> Array:
    return np.asarray(scores - scores.mean(-1, keepdims=True))


def _extended(scores: Array, worth: Array, scouted: Array) -> Array:
    """Predict the scores on all scouted items from those on the first few.

    Most of a prompt's effect is one shift of the classes for all items, which few items show.
    """
    seen, (known, choices) = len(scores), scouted.shape
    right = _centred(np.nan_to_num(worth[:known, :choices]))
    features = np.stack([right, scouted], -1)
    features -= features[:seen].mean(0)
    gaps = _centred(scores) - scouted[:seen]
    x, y = features[:seen].reshape(-1, 2), (gaps - gaps.mean(0)).ravel()
    fitted = scouted + gaps.mean(0) + features @ np.linalg.solve(x.T @ x + _RIDGE, x.T @ y)
    fitted[:seen] += (_centred(scores) - fitted[:seen]) * seen / known
    return np.asarray(fitted)


class Halving:
    """Every decision follows from the plan and the records, so a resumed search repeats it."""

    def __init__(
        self, experiment: Experiment, search: Search, save: Callable[[SearchLog], None]
    ) -> None:
        self._experiment, self._search, self._save = experiment, search, save
        self._space = search_space(experiment, search.seed)
        self._least_items = min(_LEAST_ITEMS, len(self._space.items))
        self.labelled_items = len(self._space.items)
        self.cells = full_grid(experiment.plan).cells
        self._log = SearchLog(
            choice=None,
            calibration=None,
            offsets=None,
            tokens=0,
            grid_tokens=search.grid_tokens,
            items=[],
            rounds=[],
        )
        # How many items each candidate has answered.
        self._seen: dict[str, int] = defaultdict(int)
        # For each of a candidate's conditions, the scouts' mean scores.
        self._scouted: list[Array | None] = [None] * len(self._space.worth)

    def least_budget(self) -> int:
        """Enough for two scouts and zero-shot to see the least number of items."""
        together = [self._pair(), self._space.anchors[:-1]]
        costs = (self._fit(candidates, 0, self._least_items)[1] for candidates in together)
        return math.ceil(sum(costs) / (1 - _SCOUTING_SHARE))

    def rounds(self, results: Callable[[Cells], list[Results]]) -> Iterator[Round]:
        space = self._space
        scouts, items, tokens = self._scouts()
        yield Round(self._unanswered(scouts, items), is_last=False)
        promises = self._scouting_merits(scouts, results(space.cells(scouts, items)))
        self._note(items, tokens, promises)
        field = self._entrants(promises)
        sizes, items = _sizes(len(field)), self._least_items
        for turn in range(len(sizes)):
            allowance = (self._search.budget - self._log.tokens) / (len(sizes) - turn)
            items, tokens = self._fit(field, allowance, items)
            is_last = turn == len(sizes) - 1
            yield Round(self._unanswered(field, items), is_last or items == len(space.items))
            merits = self._merits(field, results(space.cells(field, items)))
            self._note(items, tokens, {name: merit for name, (merit, _) in merits.items()})
            ranked = sorted(field, key=lambda name: -merits[name][0])
            if is_last:
                self._choose(ranked[0], merits[ranked[0]][1], results)
            else:
                kept = {*space.anchors, *ranked[: sizes[turn + 1]]}
                field = [name for name in field if name in kept]

    def _pair(self) -> list[str]:
        return [self._space.first, *self._space.others[:1]]

    def _scouts(self) -> tuple[list[str], int, int]:
        """One candidate of each group, if they can see enough items. With those and their cost."""
        space, allowance = self._space, _SCOUTING_SHARE * self._search.budget
        by_group: dict[str, str] = {}
        for name in (space.first, *space.others):
            by_group.setdefault(space.group(name), name)
        scouts = list(by_group.values())
        items, tokens = self._fit(scouts, allowance, 0, _MOST_SCOUTED)
        if len(scouts) > 1 and items >= min(_LEAST_SCOUTED, len(space.items)):
            return scouts, items, tokens
        return self._pair(), *self._fit(self._pair(), allowance, self._least_items, _MOST_SCOUTED)

    def _entrants(self, promises: dict[str, float]) -> list[str]:
        """The most promising groups' candidates, as far as each can see the least items."""
        space = self._space
        groups = {space.group(name): promise for name, promise in promises.items()}
        waiting = space.others
        if all(space.group(name) in groups for name in waiting):
            ranks = {x: n for n, x in enumerate(sorted(groups, key=lambda x: -groups[x]))}
            waiting = sorted(waiting, key=lambda name: ranks[space.group(name)])
        budget, counter = self._search.budget, TokenCounter(self._experiment)
        allowance = min(_ENTRY_SHARE * budget, budget - self._log.tokens)
        field: list[str] = []
        for name in (*space.anchors, *waiting):
            before, items = counter.total, space.items[self._seen[name] : self._least_items]
            counter.add(
                (condition.name, item) for condition in space.conditions[name] for item in items
            )
            if counter.total > max(allowance, before) and name not in space.anchors:
                break
            field.append(name)
        return field

    def _unanswered(self, candidates: Sequence[str], items: int) -> Cells:
        """List the cells that are still due. In the plan's order, neighbours share the most."""
        space = self._space
        due = {
            condition.name: space.items[self._seen[name] : items]
            for name in candidates
            for condition in space.conditions[name]
        }
        return {name: due[name] for name in self.cells if due.get(name)}

    def _fit(
        self, candidates: Sequence[str], allowance: float, least: int, most: int | None = None
    ) -> tuple[int, int]:
        """How far into the items `allowance` takes the candidates, and what that costs."""
        space, counter, tokens = self._space, TokenCounter(self._experiment), 0
        wanted = space.items[:most]
        for position, item in enumerate(wanted):
            due = (candidate for candidate in candidates if self._seen[candidate] <= position)
            for condition in chain.from_iterable(map(space.conditions.__getitem__, due)):
                if counter.add([(condition.name, item)]) > allowance and position >= least:
                    return position, tokens
            tokens = counter.total
        return len(wanted), tokens

    def _note(self, items: int, tokens: int, merits: dict[str, float]) -> None:
        log = self._log
        log.rounds.append(LoggedRound(items=items, tokens=tokens, merits=merits))
        log.items = self._space.items[: max(items, len(log.items))]
        log.tokens += tokens
        self._seen.update(log.items_seen())
        self._save(log)

    def _scouting_merits(self, scouts: list[str], parts: list[Results]) -> dict[str, float]:
        if not parts[0].has_scores:
            return {name: merit for name, (merit, _) in self._merits(scouts, parts).items()}
        scores = [self._scores(name, parts) for name in scouts]
        self._scouted = [_typical(np.array(part)) for part in zip(*scores, strict=True)]
        return {
            name: _mean(list(map(promise, by_part, self._space.worth)))
            for name, by_part in zip(scouts, scores, strict=True)
        }

    def _merits(
        self, field: list[str], parts: list[Results]
    ) -> dict[str, tuple[float, Calibration]]:
        """Each candidate's best merit, and with which calibration. None wins a tie."""
        if not parts[0].has_scores:
            return {name: (self._written_merit(name, parts), "none") for name in field}
        wanted, best = self._search.calibration, {}
        tried: list[Calibration] = ["none", "batch"] if wanted == "auto" else [wanted]
        for name in field:
            scores = self._scores(name, parts)
            by_part = list(zip(scores, self._space.worth, self._scouted, strict=True))
            options = [(_mean([merit(*arrays, x) for arrays in by_part]), x) for x in tried]
            best[name] = max(options, key=lambda option: option[0])
        return best

    def _scores(self, candidate: str, parts: list[Results]) -> list[Array]:
        """Return each part's scores, with the axes (item, choice)."""
        by_part = zip(self._space.conditions[candidate], parts, strict=True)
        return [results.scores[results.rows[condition.name]] for condition, results in by_part]

    def _written_merit(self, candidate: str, parts: list[Results]) -> float:
        by_part = zip(self._space.conditions[candidate], parts, strict=True)
        tables = [
            results.table.with_conditions([results.rows[condition.name]])
            for condition, results in by_part
        ]
        return _mean([_mean_of_labelled(table.with_failures_as_wrong().metric) for table in tables])

    def _choose(
        self, choice: str, calibration: Calibration, results: Callable[[Cells], list[Results]]
    ) -> None:
        self._log.choice, self._log.calibration = choice, calibration
        if calibration == "batch":
            parts = results(self._space.cells([choice], self._seen[choice]))
            self._log.offsets = batch_offsets(parts[0].scores[0])
        self._save(self._log)


def _sizes(entrants: int) -> list[int]:
    """How many candidates each round has, apart from anchors that are carried along."""
    sizes = [entrants]
    while sizes[-1] > _FINALISTS:
        sizes.append(max(_FINALISTS, math.ceil(sizes[-1] / 3)))
    return sizes


def _mean(values: list[float]) -> float:
    return round(sum(values) / len(values), _DECIMALS)
