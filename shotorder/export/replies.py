"""Read an exported prompt's replies as its run did, and let them vote."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from shotorder.backends.function import reply_from
from shotorder.data.dataset import Dataset
from shotorder.data.functions import FunctionError
from shotorder.data.rows import Item
from shotorder.data.tools import names_of
from shotorder.errors import InputError, brief
from shotorder.export.document import Exported
from shotorder.export.rows import Asked
from shotorder.plan.experiment import as_asked
from shotorder.prompt.encoding import stop_position, stops
from shotorder.prompt.prompt import Question
from shotorder.prompt.render import mirrored
from shotorder.prompt.rubric import Rubric
from shotorder.score.replies import ReplyReader
from shotorder.score.votes import Ballot, borda, most_agreed
from shotorder.store.layout import ListSpec
from shotorder.study import wording


class Replies:
    def __init__(self, exported: Exported, dataset: Dataset) -> None:
        self._exported, self._recipe, self._study = exported, exported.recipe, dataset.study
        words = wording.FOR_LIKELIHOODS if self._recipe.is_scored else wording.FOR_REPLIES
        self._reader = ReplyReader(dataset, Rubric(dataset, words) if self._study.judge else None)
        self._metric = self._reader.voting_metric(self._recipe.has_labels)

    def ballot(self, reply: Any, asked: Asked | None) -> Ballot:
        """Raise `InputError` for a reply that gives no answer."""
        try:
            given = reply_from(reply)
        except FunctionError:
            raise InputError(
                f"A reply is text or an assistant message, not {brief(reply)}"
            ) from None
        text = given.text[: stop_position(given.text, stops(None, self._recipe.style)[1])]
        item = self._item(asked) if asked else self._any_item()
        ballot = self._reader.ballot(text, item, self._recipe.criterion, self._metric)
        if given.failure or not ballot:
            choices = f" The choices are {list(item.choices)}." if item.choices else ""
            raise InputError(f"No answer can be read from {brief(given.text)}.{choices}")
        return ballot

    def winner(self, ballots: Sequence[Ballot], asked: Asked | None) -> Any:
        """Return the vote's value, or for a ranking the entries themselves."""
        if asked and self._study.asks_for_ranking:
            entries = self._ranked_list(asked)
            return [entries[n] for n in borda([ballot.ranking or [] for ballot in ballots])]
        apart = np.zeros((len(ballots), len(ballots), 1))
        for n, distances in enumerate(self._metric.distances([x.answer for x in ballots])):
            apart[n, :n, 0] = apart[:n, n, 0] = distances
        return ballots[int(most_agreed(apart, np.ones((len(ballots), 1), bool))[0])].value

    def _ranked_list(self, asked: Asked) -> list[Any]:
        prompt, name = self._study.prompt, str(self._study.answered_list)
        columns = tuple(filter(None, [prompt.column_of(name)]))
        spec = ListSpec(name, columns, in_prompt=prompt.in_prompt(name))
        return asked.renderer.listed(spec, asked.row)

    def _item(self, asked: Asked) -> Item:
        question, study = asked.question, self._study
        choices = () if study.is_free_text else question.choices
        tools = tuple(names_of(asked.prompt.tools or []))
        item = Item(str(question.item), asked.row, question.text, choices, None, entries=tools)
        if study.asks_for_ranking:
            item = replace(item, gains=(0.0,) * len(self._ranked_list(asked)))
        return as_asked(item, question, asked.renderer, study.answered_list)

    def _any_item(self) -> Item:
        """Stand in for a row, where the answers are the same for all of them."""
        style, study, said = self._recipe.style, self._study, self._exported.continuations
        is_fixed = study.is_free_text or (said and not style.marks)
        if not is_fixed or study.asks_for_ranking or study.task:
            raise InputError("This prompt's answers depend on the row, so pass that too")
        question = Question(
            "", style.label_words or tuple(style.choices), spellings=dict(style.spellings)
        )
        question = reduce(mirrored, filter(None, (x.spec.mirror for x in style.lists)), question)
        text, spellings = style.template or "", question.spellings
        return Item(0, {}, text, question.choices, None, spellings=spellings)
