"""The default examples of an lm-eval task, which shrink until its pool can fill them."""

from collections.abc import Iterator
from typing import NamedTuple

from shotorder.data.resources import Resources
from shotorder.study.schema import Examples

# What a small pool gives its one set, unless the task says how many it shows.
_USUAL_SHOTS = 5


class Pool(NamedTuple):
    """The rows that one task's examples may come from, and the texts that would be leaks."""

    indices: list[int]
    item_texts: set[str]


class Fitted(NamedTuple):
    """The design that was drawn, and why the one before it couldn't be, if there was one."""

    examples: Examples
    shortage: str

    def warnings(self) -> Iterator[str]:
        if self.shortage:
            chosen = self.examples
            shots = ", ".join(map(str, chosen.shots or []))
            yield (
                f"{self.shortage.splitlines()[0]} So `examples` defaults to sets: {chosen.sets}, "
                f"shots: {shots}, select: {chosen.select}."
            )


def designs(resources: Resources, usual: Examples) -> Iterator[Examples]:
    """Best first. `usual` has every study's defaults, and what the study gives never changes."""
    given, tasks = resources.study.examples, resources.task.singles if resources.task else []
    counts = {each.config.get("num_fewshot") or None for each in tasks}
    own_shots = counts.pop() if len(counts) == 1 else None
    select = given.select or ("first" if all(each.takes_first for each in tasks) else "random")
    shots = usual.shots
    if tasks[0].writes:
        shots = given.shots or ([own_shots] if own_shots else shots)
    else:
        yield usual
    for sets in dict.fromkeys([usual.sets, given.sets or 1]):
        is_last = sets == (given.sets or 1)
        if given.shots or not is_last:
            sizes = [shots]
        else:
            most = own_shots or (max(shots or []) if given.sets else _USUAL_SHOTS)
            sizes = [[size] for size in range(most, 0, -1)]
        for size in sizes:
            yield usual.model_copy(update={"sets": sets, "shots": size, "select": select})
