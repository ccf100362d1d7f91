"""Per-item pools: the examples that an item carries, and the global ones."""

from collections.abc import Iterable
from typing import Any

from shotorder import limits
from shotorder.data.labels import label_text
from shotorder.data.lists import parse_list
from shotorder.data.rows import ExampleRow, Rows, normalised, reason_in
from shotorder.data.tables import Row
from shotorder.errors import InputError, brief
from shotorder.hashing import hash_rank
from shotorder.plan.items import References
from shotorder.study.schema import Override, PerItem
from shotorder.study.values import RowId, row_id

KEY = "examples.per_item"


class PerItemExamples:
    def __init__(self, items: Rows, settings: PerItem, are_all_items: bool = True) -> None:
        self._items, self._settings = items, settings
        self._dataset = items.dataset
        self._overrides = {row_id(key): value for key, value in settings.overrides.items()}
        if are_all_items and (strangers := self._overrides.keys() - set(items.ids)):
            unknown = min(strangers, key=str)
            raise InputError(f"{KEY}.overrides: there is no item with the id {brief(unknown)}")
        modes = {settings.mode, *(override.mode for override in self._overrides.values())}
        if settings.pick is not None and "custom" not in modes:
            raise InputError(f"{KEY}: `pick` needs mode custom")
        if settings.k != PerItem().k and "k-shot" not in modes:
            raise InputError(f"{KEY}: `k` needs mode k-shot")
        # The items that lost an example because it repeats them or another one.
        self.with_repeats: set[RowId] = set()
        self._global = []
        if settings.source in ("both", "global"):
            self._global = self._examples(settings.global_examples, "global")

    def of(self, index: int) -> list[ExampleRow]:
        """The item's examples in forward order."""
        item_text = self._items.screen_text(index)
        with self._items.at(index) as row:
            for example in self._global:
                if self._text(example) == item_text:
                    raise InputError(f"{KEY}.global shows this item as {example.id}; remove it")
            examples = []
            if self._settings.source in ("both", "item"):
                examples = self._carried(index, row, {item_text, *map(self._text, self._global)})
            if len(examples) + len(self._global) > limits.SHOTS:
                raise InputError(f"over {limits.SHOTS:,} examples; set {KEY}.mode: k-shot")
        return examples + self._global

    def _carried(self, index: int, row: Row, seen: set[str]) -> list[ExampleRow]:
        settings, item = self._settings, self._items.ids[index]
        override = self._overrides.get(item, Override())
        stored = self._examples(parse_list(row.get(settings.column)) or [], "item")
        references = References(range(len(stored)), lambda n: str(stored[n].row["question"]))
        excluded = {
            n for reference in override.exclude for n in references.every(reference, "exclude")
        }

        def is_new(position: int) -> bool:
            size = len(seen)
            seen.add(self._text(stored[position]))
            return len(seen) > size

        mode = settings.mode if override.mode == "inherit" else override.mode
        if mode == "custom":
            picks = settings.pick if override.pick is None else override.pick
            if picks is None:
                raise InputError(f"mode custom needs `pick`, in {KEY} or the item's override")
            kept = [n for pick in picks if (n := references.one(pick, "pick")) not in excluded]
            for position in kept:
                if not is_new(position):
                    raise InputError(f"pick {position} repeats the item or an example; remove it")
            return [stored[position] for position in kept]
        if override.pick is not None or (override.k and mode != "k-shot"):
            raise InputError(f"{KEY}.overrides: `pick` needs mode custom, and `k` mode k-shot")
        kept = [n for n in range(len(stored)) if n not in excluded and is_new(n)]
        if len(kept) + len(excluded) < len(stored):
            self.with_repeats.add(item)
        if mode == "k-shot":
            seed = f"{self._dataset.study.examples.seed}:{item}"
            kept = sorted(
                sorted(kept, key=lambda n: hash_rank(seed, n))[: override.k or settings.k]
            )
        return [stored[position] for position in kept]

    def _examples(self, entries: Iterable[Any], source: str) -> list[ExampleRow]:
        study, template = self._dataset.study, self._dataset.template
        examples = []
        for position, entry in enumerate(entries if isinstance(entries, list) else [None]):
            if not isinstance(entry, dict) or not all(
                label_text(entry.get(key)) for key in ("question", "answer")
            ):
                raise InputError(f"{source} example {position} needs a `question` and an `answer`")
            # The question stands in for the template's first field, whatever that is called.
            row = {template.fields[0]: entry["question"], **entry}
            examples.append(
                ExampleRow(
                    f"{source}:{position}",
                    row,
                    template.render(row),
                    study.prompt.answer_separator,
                    str(entry["answer"]),
                    reason_in(row, study.examples.reason),
                )
            )
        return examples

    def _text(self, example: ExampleRow) -> str:
        return normalised(self._dataset.template.render_trimmed(example.row))
