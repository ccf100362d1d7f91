"""An exported prompt in use. Only one that retrieves with an embedding model imports torch."""

import asyncio
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from shotorder.data.dataset import Dataset
from shotorder.data.files import Access
from shotorder.data.tools import Tool
from shotorder.errors import CheckError, InputError, StoredFileError, brief, first_line
from shotorder.export.document import PROMPT, Exported
from shotorder.export.replies import Replies
from shotorder.export.rows import Asked, RowRenderer
from shotorder.prompt.encoding import stops, with_system_in_user
from shotorder.prompt.prompt import Messages
from shotorder.prompt.votes import tie_order
from shotorder.score.votes import likeliest, mean_logprobs
from shotorder.store.folder import read_json
from shotorder.store.upgrade import upgraded
from shotorder.study.load import parse_section

Model = Callable[[dict[str, Any]], Any]


class Prompt:
    """One condition of a run, ready for new rows. Get one from `load_prompt`."""

    def __init__(self, exported: Exported, folder: Path, access: Access) -> None:
        self._exported, self._recipe = exported, exported.recipe
        study, base = self._recipe.study, (folder / (self._recipe.study_folder or "")).resolve()
        self._dataset = Dataset(study, base, access) if study else None
        self._rows = RowRenderer(self._recipe, self._dataset)

    @property
    def answers(self) -> list[str] | None:
        """List the answers in the order of their scores. None for free text or per-row answers."""
        return self._exported.answers and list(self._exported.answers)

    @property
    def source(self) -> dict[str, Any]:
        """Which condition of which run this is, with its verdict and its held-out figures."""
        return self._exported.source.model_dump()

    def ask(self, row: Mapping[str, Any], model: Model) -> Any:
        """Call `model` with a request for each order, and return the answer that wins the vote.

        A call that raises, or whose reply can't be read, loses its vote. If all do, this raises
        `CheckError`.
        """
        orders, results = self._distinct_orders(row), []
        for request in [self._request(asked) for asked in orders]:
            try:
                results.append(model(request))
            except Exception as error:
                results.append(error)
            if inspect.iscoroutine(results[-1]):
                results[-1].close()
                raise InputError("This model is async, so use `await prompt.ask_async(row, model)`")
        return self._voted(orders, results)

    async def ask_async(self, row: Mapping[str, Any], model: Model) -> Any:
        """Do as `ask` does, with all calls at once. A model that isn't async runs in threads."""

        async def call(request: dict[str, Any]) -> Any:
            try:
                is_async = inspect.iscoroutinefunction(model)
                result = model(request) if is_async else await asyncio.to_thread(model, request)
                return await result if inspect.isawaitable(result) else result
            except Exception as error:
                return error

        orders = self._distinct_orders(row)
        requests = [self._request(asked) for asked in orders]
        return self._voted(orders, await asyncio.gather(*map(call, requests)))

    def read(self, reply: Any, row: Mapping[str, Any] | None = None) -> Any:
        """Return the answer in one reply to `render(row)`. Raise `InputError` if it has none."""
        asked = None if row is None else self.orders(row)[0]
        return self._answer([self._replies.ballot(reply, asked)], asked)

    def render(self, row: Mapping[str, Any]) -> str | Messages:
        """The text, or the chat messages, that ask about `row`. It needs no label."""
        return self.rendered(self.orders(row)[0])

    def tools(self, row: Mapping[str, Any]) -> list[Tool] | None:
        """The tools to send with `render(row)`, in this prompt's order."""
        return self.orders(row)[0].prompt.tools

    def continuations(self, row: Mapping[str, Any]) -> list[str]:
        """What the model says for each of the row's answers, in the order that `predict` takes."""
        return self.said(self.orders(row)[0])

    def predict(
        self,
        scores: Iterable[float] | Mapping[str, float] | str,
        row: Mapping[str, Any] | None = None,
        *,
        tokens: Sequence[int] | None = None,
    ) -> Any:
        """The best answer, normalised and calibrated, or the one that a reply stands for."""
        asked = None if row is None else self.orders(row)[0]
        said = self.said(asked) if asked else self._exported.continuations
        if isinstance(scores, str):
            plain = [text.strip().casefold() for text in said or ()]
            if plain.count(scores.strip().casefold()) == 1:
                return self._answers(asked)[plain.index(scores.strip().casefold())]
            return self.read(scores, row)
        if not said:
            raise InputError("This prompt's answers depend on the row, so pass that too")
        return self._likeliest([self._scores(_in_order(scores, said), said, asked, tokens)], asked)

    def orders(self, row: Mapping[str, Any]) -> list[Asked]:
        return self._rows.orders(row)

    def rendered(self, asked: Asked) -> str | Messages:
        prompt = asked.prompt
        if prompt.messages and not self._recipe.has_system_role:
            return with_system_in_user(prompt.messages)
        if prompt.messages:
            return prompt.messages
        return prompt.contexts[0] if self._recipe.is_scored else prompt.text

    def said(self, asked: Asked) -> list[str]:
        recipe, task = self._recipe, self._rows.task
        # Such a task's choices are the row's right answers.
        if task and task.writes:
            return []
        if not recipe.is_scored:
            return list(asked.question.choices)
        texts = [
            continuation.strip() if recipe.trims_answers else continuation
            for continuation in asked.prompt.continuations
        ]
        return [recipe.answer_lead + text for text in texts]

    def _distinct_orders(self, row: Mapping[str, Any]) -> list[Asked]:
        """A short list has fewer orders than the vote, and each is asked once."""
        if not self._recipe.is_scored:
            # An export that can't read replies is refused before any call is paid for.
            _ = self._replies
        orders = self.orders(row)
        prompts = [replace(x.prompt, contexts=(), continuations=()) for x in orders]
        return [asked for n, asked in enumerate(orders) if prompts.index(prompts[n]) == n]

    def _request(self, asked: Asked) -> dict[str, Any]:
        shown, request = self.rendered(asked), dict[str, Any]()
        if isinstance(shown, str):
            request |= {"prompt": shown, "messages": [{"role": "user", "content": shown}]}
        else:
            request["messages"] = shown
        if asked.prompt.tools:
            request["tools"] = asked.prompt.tools
        if self._recipe.is_scored:
            request["continuations"] = [self.said(asked)[n] for n in _shown_order(asked)]
        elif isinstance(shown, str):
            request["stop"] = stops(None, self._recipe.style)[1]
        return deepcopy(request | {"row": self._rows.request_row(asked)})

    def _voted(self, orders: list[Asked], results: Sequence[Any]) -> Any:
        """`results` has each call's return value, or what it raised."""
        votes, errors = [], []
        for asked, result in zip(orders, results, strict=True):
            try:
                if isinstance(result, Exception):
                    errors.append(result)
                elif self._recipe.is_scored:
                    votes.append(self._returned_scores(result, asked))
                else:
                    votes.append(self._replies.ballot(result, asked))
            except InputError as error:
                errors.append(error)
        if not votes:
            cause = f"{type(errors[0]).__name__}: {first_line(errors[0])}"
            raise CheckError(
                f"No call gave an answer, of {len(orders)}. The first failed with {cause}"
            ) from errors[0]
        if self._recipe.is_scored:
            return self._likeliest(votes, orders[0])
        return self._answer(votes, orders[0])

    def _returned_scores(self, result: Any, asked: Asked) -> Any:
        """Each continuation's log-probability may come whole, or as a list of its tokens'."""
        said, order = self.said(asked), _shown_order(asked)
        given = list(_in_order(result, [said[n] for n in order]))
        if len(given) != len(said):
            raise InputError(f"The model must return {len(said)} log-probabilities")
        given = [given[order.index(answer)] for answer in range(len(said))]
        if not all(isinstance(x, list | tuple) for x in given):
            return self._scores(given, said, asked, None)
        return self._scores(map(math.fsum, given), said, asked, list(map(len, given)))

    def _scores(
        self,
        logprobs: Iterable[Any],
        said: list[str],
        asked: Asked | None,
        tokens: Sequence[int] | None,
    ) -> list[float]:
        try:
            given = list(map(float, logprobs))
        except (TypeError, ValueError):
            given = []
        if len(given) != len(said) or any(map(math.isnan, given)) or math.isinf(max(given)):
            raise InputError(f"`scores` needs a log-probability for each of {said}")
        if (self._exported.offsets or (self._exported.vote or 1) > 1) and max(given) > 0:
            raise InputError("This prompt needs log-probabilities, which are never above 0")
        divisors = self._divisors(len(given), asked, tokens)
        return [score / divisor for score, divisor in zip(given, divisors, strict=True)]

    def _likeliest(self, scores: Sequence[Any], asked: Asked | None) -> str:
        logprobs = mean_logprobs(np.array(scores)[:, None], np.ones((len(scores), 1), bool))
        ties = np.array([_shown_order(asked)]) if asked and self._exported.vote else None
        best = likeliest(logprobs + (self._exported.offsets or 0), ties)
        return self._answers(asked)[int(best[0])]

    def _answer(self, ballots: Sequence[Any], asked: Asked | None) -> Any:
        value = self._replies.winner(ballots, asked)
        is_choice = self._dataset and not self._dataset.study.is_free_text
        return self._answers(asked)[value] if is_choice else value

    def _answers(self, asked: Asked | None) -> list[str]:
        if answers := self.answers or (asked and self._rows.answers_of(asked.row)):
            return answers
        raise InputError("This prompt's answers depend on the row, so pass that too")

    @cached_property
    def _replies(self) -> Replies:
        if not self._dataset:
            raise InputError(
                "An earlier release wrote this export, which doesn't say how a reply is read. "
                "Export the run again."
            )
        if self._recipe.is_scored and self._rows.task:
            raise InputError("This task is scored by likelihoods, so it has no rule for replies")
        return Replies(self._exported, self._dataset)

    def _divisors(
        self, answers: int, asked: Asked | None, tokens: Sequence[int] | None
    ) -> Sequence[int]:
        normalize, divisors = self._exported.normalize, self._exported.divisors or []
        if normalize == "none":
            return [1] * answers
        if normalize == "characters" and asked:
            divisors = list(map(len, asked.question.choices))
        if normalize == "tokens" and tokens is not None:
            divisors = list(tokens)
        if len(divisors) != answers or min(divisors) < 1:
            lacking = (
                "`tokens`, a count for each continuation" if normalize == "tokens" else "`row`"
            )
            raise InputError(f"This prompt divides scores by their {normalize}, so pass {lacking}")
        return divisors


def _shown_order(asked: Asked) -> list[int]:
    return tie_order(asked.renderer.style, asked.question.choices)


def _in_order(scores: Any, said: list[str]) -> Iterable[Any]:
    """Keys are what the model says. A pandas Series has keys too, though it is no Mapping."""
    if isinstance(scores, Set | bytes) or not isinstance(scores, Iterable):
        raise InputError(f"`scores` is a list, a dict or a reply, not {brief(scores)}")
    if not hasattr(scores, "keys"):
        return scores
    by_key = {str(key): score for key, score in dict(scores).items()}
    for keys in (said, [text.strip() for text in said]):
        if sorted(by_key) == sorted(keys):
            return [by_key[key] for key in keys]
    raise InputError(f"`scores` needs exactly the keys {said}")


def load_prompt(path: str | Path, *, allow_task_code: bool = False) -> Prompt:
    """Open a folder that `shotorder export` wrote, or its prompt.json."""
    file = Path(path) if Path(path).is_file() else Path(path) / PROMPT
    if not file.is_file():
        parts = sorted(inner.parent.name for inner in Path(path).glob(f"*/{PROMPT}"))
        remedy = "`shotorder export RUN --out DIR` writes one"
        if parts:
            remedy = f"name one of its folders: {', '.join(parts)}"
        raise InputError(f"{path} has no {PROMPT}; {remedy}")
    exported = parse_section(
        Exported, upgraded("Exported", read_json(file), str(file)), str(file), StoredFileError
    )
    is_fitting = not exported.offsets or len(exported.offsets) == len(exported.answers or ())
    if not is_fitting:
        raise StoredFileError(f"{file}: its offsets don't fit its answers")
    return Prompt(exported, file.parent, Access(allow_task_code=allow_task_code))
