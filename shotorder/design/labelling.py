"""What one part of a study makes of the rows: its items, its examples and their classes."""

from collections.abc import Callable, Hashable, Sequence
from string import ascii_uppercase

from shotorder.data.labels import folded, label_text
from shotorder.data.resources import Resources
from shotorder.data.rows import ExampleRow, Item, Rows
from shotorder.design.factor import ItemProfile
from shotorder.design.items import Sides, in_hash_order
from shotorder.design.selection import Candidates
from shotorder.study.schema import Examples


def fixed_answers(resources: Resources) -> list[str] | None:
    return (resources.task or resources.study.prompt).answers


class Labelling:
    """By `data.label`, or by an lm-eval task. A judge has a subclass for each of its parts."""

    judge: str | None = None
    criterion: str | None = None

    def __init__(self, sides: Sides) -> None:
        self.sides, self.rows = sides, sides.rows
        self.pool: Rows = sides.pool or sides.rows

    def refuse_unlabelled(self) -> None:
        for index in self.sides.of_items:
            self.rows.gold(index)

    def item(self, index: int) -> Item:
        return self.rows.item(index)

    def example(self, index: int) -> ExampleRow:
        return self.pool.example(index)

    def profile(self, items: Sequence[int]) -> ItemProfile:
        resources = self.rows.resources
        counts = tuple(sorted({len(self.rows.choices(index)) for index in items}))
        marks = resources.study.prompt.marks or ascii_uppercase
        names = tuple(fixed_answers(resources) or marks[: counts[-1]])
        return ItemProfile(counts, names, rows=[self.rows.table.rows[index] for index in items])

    def candidates(self, wanted: Examples, indices: list[int]) -> Candidates:
        pool = self.pool
        if wanted.select != "coverage":
            for index in indices:
                pool.gold(index)
        walk = indices if wanted.select == "first" else in_hash_order(pool, indices, wanted.seed)

        def classes() -> tuple[Sequence[str], Callable[[int], int | None]]:
            if answers := fixed_answers(pool.resources):
                return answers, pool.gold
            fewest = min((len(pool.choices(index)) for index in walk), default=2)
            return [f"position {n}" for n in range(fewest)], pool.gold

        def labels_of(index: int) -> list[Hashable]:
            texts = [label_text(pool.table.rows[index].get(x)) for x in wanted.criteria or []]
            if not texts or pool.golds[index] is None:
                return [pool.golds[index]]
            return [text and folded(text) for text in texts]

        return Candidates(pool, walk, classes, labels_of)
