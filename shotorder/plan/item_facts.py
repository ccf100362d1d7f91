"""What a plan says of its items, so that statistics need none of the data."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from shotorder.data.dataset import Dataset
from shotorder.data.rows import Item
from shotorder.errors import InputError
from shotorder.hashing import sha256_text
from shotorder.plan.draw import Draw
from shotorder.plan.experiment import CaseBuilder
from shotorder.plan.retrieval import retrieval_key
from shotorder.prompt.choices import read_choices
from shotorder.prompt.style import layout_of
from shotorder.score.replies import ReplyReader
from shotorder.store.formats import ItemHashes
from shotorder.study.schema import StudyConfig
from shotorder.study.values import RowId

_HASH_DIGITS = 16
# How many of the commonest labels are tried as the constant answer.
_CONSTANTS = 3


def item_groups(drawn: Draw, items: Sequence[RowId]) -> list[int] | None:
    """Number the items' groups. A submission's requirements are one unit without that."""
    rows, groups = drawn.labelling.rows, drawn.labelling.sides.groups
    if rows.dataset.has_per_item_rubrics:
        return None
    wanted, numbers = set(items), dict[int, int]()
    firsts = {row: groups.first(index) for index, row in enumerate(rows.ids) if row in wanted}
    numbered = [numbers.setdefault(firsts[item], len(numbers)) for item in items]
    return numbered if len(numbers) < len(items) else None


def item_hashes(dataset: Dataset, items: Sequence[Item]) -> ItemHashes | None:
    """Only `check` pairs the items of two different files, and it needs their ids for that.

    A logged request holds the prompt too, and a list is what a retriever found. Both may change.
    """
    if not dataset.study.data.id or dataset.task or dataset.study.prompt.logged:
        return None
    shown = {*dataset.template_fields, *dataset.message_fields}
    columns = sorted(shown - {*dataset.study.prompt.constant_lists, *dataset.study.list_columns})
    texts = ([" ".join(str(item.row.get(name)).split()) for name in columns] for item in items)
    hashes = [sha256_text(json.dumps(cells))[:_HASH_DIGITS] for cells in texts]
    return ItemHashes(columns=columns, sha256=hashes)


def unmoved_items(builders: Sequence[CaseBuilder], items: Sequence[Item]) -> list[RowId] | None:
    """Find the items whose options keep their order."""
    for builder in builders:
        if any(moved.spec.spares_references for moved in builder.style.lists):
            layout = layout_of(builder.style, bool(builder.task))
            choices = (read_choices(layout, builder.task, x.row, as_example=False) for x in items)
            unmoved = [x.id for x, read in zip(items, choices, strict=True) if read.has_reference]
            if len(unmoved) == len(items):
                raise InputError(
                    'Every item has an option such as "None of the above", whose meaning depends '
                    "on the order.\nRemove vary.option_order, or set vary.move_all_options: true."
                )
            return unmoved or None
    return None


def retrieved(
    study: StudyConfig, draws: Iterable[Draw], items: Sequence[RowId]
) -> dict[str, list[RowId]] | None:
    """Freeze what was retrieved, since another machine could break a near tie the other way."""
    if not study.examples.are_retrieved:
        return None
    return {
        retrieval_key(drawn.labelling, item): list(example_set.by_item[item])
        for drawn in draws
        for example_set in drawn.sets[-1:]
        for item in items
    }


def constant_metric(reader: ReplyReader, items: Sequence[Item]) -> list[float]:
    """Return each item's metric if all of them get the one label that does best."""
    labels = Counter(label for item in items for label in dict.fromkeys(item.accepted))
    tried = [label for label, _ in labels.most_common(_CONSTANTS)]
    metrics = ([reader.credit(x, item) if item.accepted else 0.0 for item in items] for x in tried)
    return max(metrics, key=sum)
