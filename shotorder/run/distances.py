"""Measure how far each item's written answers lie apart, for a metric such as `f1`."""

from collections import defaultdict
from collections.abc import Callable

from shotorder.plan.experiment import Experiment
from shotorder.run.reply_log import CallKey
from shotorder.store.documents import Distances, ItemDistances
from shotorder.store.folder import RunFolder
from shotorder.store.formats import WrittenRecord
from shotorder.store.results import planned_records
from shotorder.study.values import RowId

_DECIMALS = 4


def distances_of(
    experiment: Experiment, folder: RunFolder, reply: Callable[[CallKey], str]
) -> Distances:
    reader, texts = experiment.reader, defaultdict[RowId, dict[str, str]](dict)
    for _, record in planned_records(folder, experiment.plan):
        for repeat, answer in enumerate(
            record.answers if isinstance(record, WrittenRecord) else ()
        ):
            if answer.answer_sha256 and answer.answer_sha256 not in texts[record.item]:
                key = CallKey(record.condition, record.item, repeat, len(answer.reply_sha256) - 1)
                item = experiment.case(record.condition, record.item).item
                texts[record.item][answer.answer_sha256] = (
                    reader.answer_text(reply(key), item) or ""
                )
    items = {}
    for item_id, by_hash in texts.items():
        answers, metric = list(by_hash.values()), reader.metric_for(experiment.draw.items[item_id])
        distances = [
            [round(metric.distance(answer, earlier), _DECIMALS) for earlier in answers[:n]]
            for n, answer in enumerate(answers)
        ]
        items[str(item_id)] = ItemDistances(answers=list(by_hash), distances=distances)
    return Distances(items=items)
