"""Let a table's answers in several orders vote, and mark the result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shotorder.score.entries import ndcg
from shotorder.score.votes import borda, likeliest, mean_logprobs, most_agreed
from shotorder.stats.places import gains_of
from shotorder.store.results import Results
from shotorder.store.table import ANSWERED, MISSING, REPAIRED, Array


@dataclass(frozen=True)
class Voted:
    """Each array has the axis (item,). Where no order cast a vote, there is no answer."""

    # As the table's answers. That of a ranking is its first entry.
    answer: Array
    metric: Array
    # Of written answers but rankings: the voter whose reply won.
    winner: Array | None = None
    rankings: list[list[int]] | None = None
    # What batch calibration added to each choice's mean log-probability.
    offsets: list[float] | None = None


@dataclass(frozen=True)
class Voters:
    results: Results
    # (voter, item): a row of the table, or MISSING where the item has fewer voters.
    rows: Array

    def vote(
        self, chosen: Array, tie_orders: Array | None = None, *, calibrated: bool = False
    ) -> Voted:
        """`chosen` is (order, item): which voters take part, from the earliest, or MISSING."""
        casts = self._can_cast[chosen, self._items] & (chosen != MISSING)
        if self.results.has_scores:
            return self._by_probability(chosen, casts, tie_orders, calibrated)
        if self.results.plan.study.asks_for_ranking:
            return self._by_borda(chosen, casts)
        apart = self._ballots_apart[chosen[:, None], chosen, self._items]
        winner, table = chosen[most_agreed(apart, casts), self._items], self.results.table
        cell, has_vote = (self.rows[winner, self._items], self._items, 0), casts.any(0)
        # The repaired answer isn't the reply that won, and the label found that one unreadable.
        metric = table.metric[cell] * (table.status[cell] != REPAIRED)
        answer = np.where(has_vote, table.answer[cell], MISSING)
        return Voted(
            answer, np.where(has_vote, metric, np.nan), np.where(has_vote, winner, MISSING)
        )

    def distance(self, first: Voted, second: Voted) -> Array:
        """(item,): how far two votes disagree. NaN unless both have an answer."""
        apart = first.answer != second.answer
        if first.winner is not None:
            apart = self._answers_apart[first.winner, second.winner, self._items]
        return np.where((first.answer == MISSING) | (second.answer == MISSING), np.nan, apart)

    def _by_probability(
        self, chosen: Array, casts: Array, tie_orders: Array | None, calibrated: bool
    ) -> Voted:
        results, has_vote = self.results, casts.any(0)
        logprobs = mean_logprobs(results.scores[self.rows[chosen, self._items], self._items], casts)
        offsets = -logprobs[has_vote].mean(0) if calibrated and has_vote.any() else None
        answer = likeliest(logprobs if offsets is None else logprobs + offsets, tie_orders)
        metric = results.part.worth(results.table.target, logprobs.shape[1])[self._items, answer]
        return Voted(
            np.where(has_vote, answer, MISSING),
            np.where(has_vote, metric, np.nan),
            offsets=None if offsets is None else offsets.tolist(),
        )

    def _by_borda(self, chosen: Array, casts: Array) -> Voted:
        results, rows = self.results, self.rows[chosen, self._items]
        gains = gains_of(results, f"{results.plan.study.answered_list}_order") or []
        entries = np.asarray(results.table.entries)
        ballots = (entries[rows[casts[:, n], n], n] for n in self._items)
        rankings = [borda(of_item) if len(of_item) else [] for of_item in ballots]
        metric = [
            round(ndcg(ranking, of_item), 6) if ranking and any(of_item) else np.nan
            for ranking, of_item in zip(rankings, gains, strict=True)
        ]
        first = np.array([next(iter(ranking), MISSING) for ranking in rankings], int)
        return Voted(first, np.array(metric), rankings=rankings)

    @cached_property
    def _items(self) -> Array:
        return np.arange(self.rows.shape[1])

    @cached_property
    def _can_cast(self) -> Array:
        """An exported prompt asks for no repair, so a reply that needed one has no vote."""
        table = self.results.table
        is_read = table.status[:, :, 0] == ANSWERED
        if table.ballots is not None:
            is_read = table.ballots != MISSING
        return np.asarray(is_read[self.rows, self._items] & (self.rows != MISSING))

    @cached_property
    def _answers_apart(self) -> Array:
        return self._apart(self.results.predictions, self.results.table.distances)

    @cached_property
    def _ballots_apart(self) -> Array:
        table = self.results.table
        if table.ballots is None:
            return self._answers_apart
        return self._apart(table.ballots, table.ballot_distances)

    def _apart(self, answers: Array, distances: Array | None) -> Array:
        """Return the distances between the voters' answers, as (voter, voter, item)."""
        given = answers[self.rows, self._items]
        apart = (given[:, None] != given).astype(float)
        for item, matrix in enumerate(() if distances is None else distances):
            if matrix is not None and len(matrix):
                apart[:, :, item] = matrix[given[:, None, item], given[:, item]]
        return np.asarray(apart)
