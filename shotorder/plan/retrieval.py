"""Retrieve each item's examples from the pool, the most similar first."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shotorder.data.rows import Rows
from shotorder.plan.labelling import Labelling
from shotorder.plan.selection import Screen
from shotorder.store.table import Array
from shotorder.study.schema import Examples
from shotorder.study.values import RowId

# From texts to vectors of length 1.
Embed = Callable[[Sequence[str]], Array]
# Another machine can round a similarity differently, by about this share of the highest.
TOLERANCE = 1e-4
# A word, or one character of a script that sets no spaces.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


class Index:
    """Ranks texts by BM25, or by the cosine of their embeddings. The earlier text wins a tie."""

    def __init__(self, texts: Sequence[str], embed: Embed | None) -> None:
        self._embed, self._size = embed, len(texts)
        if embed:
            self._vectors = embed(texts)
            return
        import bm25s

        self._bm25 = bm25s.BM25()
        self._bm25.index([_words(text) or [""] for text in texts], show_progress=False)

    def nearest(
        self, text: str, count: int, barred: Collection[int] = (), frozen: Sequence[int] = ()
    ) -> list[int]:
        """Return the texts' indices. `frozen` ones are kept if they differ only by rounding."""
        scores = self._similarities(text)
        scores[list(barred)] = -np.inf
        count = min(count, self._size - len(barred))
        leaders = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        nearest = leaders[np.argsort(-scores[leaders], kind="stable")[:count]]
        if len(set(frozen)) == count:
            gap = np.abs(scores[list(frozen)] - scores[nearest]).max()
            if gap <= TOLERANCE * max(1, scores[nearest[0]]) and (self._embed or gap):
                return list(frozen)
        return list(nearest.tolist())

    def _similarities(self, text: str) -> Array:
        if self._embed:
            # Alone, so that no other text in a batch can change its vector.
            return np.asarray(self._vectors @ self._embed([text])[0])
        known = self._bm25.get_tokens_ids(_words(text))
        return np.array(self._bm25.get_scores_from_ids(known) if known else np.zeros(self._size))


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


@dataclass(frozen=True)
class Retrieval:
    embed: Embed | None = None
    # As `Plan.retrieved`, of a plan that is replayed.
    frozen: Mapping[str, Sequence[RowId]] = field(default_factory=dict)

    def examples(
        self, part: Labelling, wanted: Examples, items: Sequence[int]
    ) -> dict[RowId, list[int]]:
        """Return each item's rows of the pool, as many as the most shots take."""
        rows, pool, usable = part.rows, part.pool, retrievable(part, wanted)
        index = Index([pool.question(n) for n in usable], self.embed)
        positions, shots = {pool.ids[n]: at for at, n in enumerate(usable)}, max(wanted.shots or [])
        by_item = {}
        for item, text in ((rows.ids[n], rows.question(n)) for n in items):
            frozen = self.frozen.get(retrieval_key(part, item), ())
            known = [positions[row] for row in frozen if row in positions]
            by_item[item] = [usable[at] for at in index.nearest(text, shots, frozen=known)]
        return by_item


def retrieval_key(part: Labelling, item: RowId) -> str:
    return f"{part.criterion}/{item}" if part.criterion else str(item)


def retrievable(part: Labelling, wanted: Examples) -> list[int]:
    """List the pool's rows by id, with each text once and no item's text."""
    pool: Rows = part.pool
    walk = part.candidates(wanted, part.sides.of_pool).walk
    screen = Screen(pool, part.sides.item_texts, lambda _: True)
    by_id = sorted(walk, key=lambda index: (isinstance(pool.ids[index], str), pool.ids[index]))
    usable, needed = list(filter(screen.take, by_id)), max(wanted.shots or [])
    if len(usable) < needed:
        raise screen.shortage("", len(usable), needed, "examples.shots")
    return usable
