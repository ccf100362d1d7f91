"""Draw example sets from the pool. Each rule delivers exactly what was asked, or fails."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import zip_longest

from shotorder.data.labels import folded
from shotorder.data.rows import Rows
from shotorder.errors import InputError, brief


class ShortageError(InputError):
    """The pool can't fill the design."""


@dataclass(frozen=True)
class Candidates:
    """The rows of the pool that a selector may take, by their indices."""

    pool: Rows
    # In the order in which they are tried.
    walk: Sequence[int]
    # The classes' names, and a row's position among them. A row with none is passed over.
    classes: Callable[[], tuple[Sequence[str], Callable[[int], int | None]]]
    # The labels that `coverage` spreads a set over.
    labels_of: Callable[[int], Sequence[Hashable]]


class Screen:
    """Admits each text once, and none that is in the items split."""

    def __init__(self, pool: Rows, item_texts: set[str], fits: Callable[[int], bool]) -> None:
        self._pool, self._item_texts, self._fits = pool, item_texts, fits
        self._taken: set[str] = set()
        self._skipped: Counter[str] = Counter()

    def take(self, index: int) -> bool:
        text = self._pool.screen_text(index)
        if text in self._item_texts:
            self._skipped["have the text of an item"] += 1
        elif text in self._taken:
            self._skipped["repeat an example"] += 1
        elif not self._fits(index):
            self._skipped["don't match examples.block_tokens"] += 1
        else:
            self._taken.add(text)
            return True
        return False

    def shortage(
        self, what: str, usable: int, needed: int, keys: str = "examples.sets or examples.shots"
    ) -> InputError:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self._skipped.items())
        return ShortageError(
            f"The pool has {usable} usable rows{what}, and the study needs {needed}"
            + (f" (skipped: {reasons})" if reasons else "")
            + f".\nLower {keys}, or add rows to the pool."
        )


def set_name(number: int) -> str:
    """A to Z, then AA, AB and so on."""
    leading, letter = divmod(number, 26)
    return (set_name(leading - 1) if leading else "") + chr(ord("A") + letter)


def quotas(classes: Sequence[str], sets: int, shots: int) -> list[Counter[int]]:
    """Say how many examples of each class each set gets."""
    size = len(classes)
    values = [value for name in classes if isinstance(value := folded(name), Decimal)]
    if len(values) == size > shots:
        levels = sorted(range(size), key=values.__getitem__)
        steps = [(size - 1) // 2]
        if shots > 1:
            steps = [(2 * n * (size - 1) + shots - 1) // (2 * (shots - 1)) for n in range(shots)]
        return [Counter(levels[step] for step in steps)] * sets
    per_class, extra = divmod(shots, size)
    return [
        Counter(list(range(size)) * per_class + [(number * extra + n) % size for n in range(extra)])
        for number in range(sets)
    ]


def balanced(candidates: Candidates, screen: Screen, sets: int, shots: int) -> list[list[int]]:
    classes, class_of = candidates.classes()
    wanted = quotas(classes, sets, shots)
    needed: Counter[int] = sum(wanted, Counter())
    by_class: dict[int, deque[int]] = defaultdict(deque)
    missing = sets * shots
    for index in candidates.walk:
        label = class_of(index)
        if label is not None and len(by_class[label]) < needed[label] and screen.take(index):
            by_class[label].append(index)
            missing -= 1
            if not missing:
                break
    for label, count in sorted(needed.items()):
        if len(by_class[label]) < count:
            raise screen.shortage(f" of class {brief(classes[label])}", len(by_class[label]), count)
    drawn = []
    for quota in wanted:
        hands = [
            [by_class[label].popleft() for _ in range(quota[label])] for label in sorted(quota)
        ]
        drawn.append([index for turn in zip_longest(*hands) for index in turn if index is not None])
    return drawn


def random(candidates: Candidates, screen: Screen, sets: int, shots: int) -> list[list[int]]:
    taken = []
    for index in candidates.walk:
        if screen.take(index):
            taken.append(index)
            if len(taken) == sets * shots:
                return [taken[start : start + shots] for start in range(0, len(taken), shots)]
    raise screen.shortage("", len(taken), sets * shots)


def coverage(candidates: Candidates, screen: Screen, sets: int, shots: int) -> list[list[int]]:
    # Rows with the same labels are interchangeable, so only the first of each kind competes.
    kinds: dict[frozenset[Hashable], deque[int]] = defaultdict(deque)
    for rank, index in enumerate(candidates.walk):
        if None not in (shown := candidates.labels_of(index)):
            kinds[frozenset(enumerate(shown))].append(rank)
    drawn: list[list[int]] = []
    for _ in range(sets):
        members: list[int] = []
        covered: set[Hashable] = set()
        while len(members) < shots:
            if not kinds:
                raise screen.shortage("", len(drawn) * shots + len(members), sets * shots)
            kind = min(kinds, key=lambda pairs: (-len(pairs - covered), kinds[pairs][0]))
            index = candidates.walk[kinds[kind].popleft()]
            if not kinds[kind]:
                del kinds[kind]
            if screen.take(index):
                members.append(index)
                covered |= kind
        drawn.append(members)
    return drawn


# By `examples.select`. Each takes the numbers of sets and shots, and gives each set's rows.
SELECTORS: dict[str, Callable[[Candidates, Screen, int, int], list[list[int]]]] = {
    "balanced": balanced,
    "coverage": coverage,
    "random": random,
    "first": random,
}
