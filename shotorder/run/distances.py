"""Measure how far each item's written answers lie apart, with its label and without."""

from collections import defaultdict
from collections.abc import Callable

from shotorder.hashing import sha256_text
from shotorder.plan.experiment import Experiment
from shotorder.run.reply_log import CallKey
from shotorder.store.documents import Ballots, Distances, ItemBallots, ItemDistances
from shotorder.store.folder import RunFolder
from shotorder.store.formats import WrittenRecord
from shotorder.store.results import planned_records
from shotorder.study.values import RowId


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
                item = experiment.builders[record.condition].asked(record.item)
                texts[record.item][answer.answer_sha256] = (
                    reader.answer_text(reply(key), item) or ""
                )
    items = {}
    for item_id, by_hash in texts.items():
        answers, metric = list(by_hash.values()), reader.metric_for(experiment.draw.items[item_id])
        distances = metric.distances(answers)
        items[str(item_id)] = ItemDistances(answers=list(by_hash), distances=distances)
    return Distances(items=items)


def ballots_of(experiment: Experiment, reply: Callable[[CallKey], str | None]) -> Ballots:
    """`reply` gives None for a call that failed or wasn't made."""
    reader, plan, items = experiment.reader, experiment.plan, {}
    metric = reader.voting_metric(has_labels=True)
    for item in plan.items:
        numbers, cast = dict[str, int](), {}
        for name, builder in experiment.builders.items():
            text = reply(CallKey(name, item, 0, 0))
            if text and (ballot := reader.ballot(text, builder.asked(item), None, metric)):
                cast[name] = numbers.setdefault(ballot.answer, len(numbers))
        if cast:
            hashes, distances = list(map(sha256_text, numbers)), metric.distances(list(numbers))
            items[str(item)] = ItemBallots(answers=hashes, distances=distances, cast=cast)
    return Ballots(items=items)
