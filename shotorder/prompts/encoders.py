"""How a prompt is put to the model: as choices to score, or for a reply to be written."""

import hashlib
from abc import ABC, abstractmethod
from typing import ClassVar, Literal

from shotorder.data.own_prompt import compiled_reply
from shotorder.data.resources import Resources
from shotorder.errors import InputError
from shotorder.prompts.encoding import reply_request, score_request
from shotorder.prompts.prompt import Prompt
from shotorder.prompts.request import Candidate, Request
from shotorder.prompts.tokenizer import Tokenizer
from shotorder.store.formats import Tokenization
from shotorder.study import wording


class Encoder(ABC):
    """All that planning knows of the backend."""

    record_kind: ClassVar[Literal["scored", "written"]]
    rubric_wording: ClassVar[wording.RubricWording]
    # None where the backend takes messages.
    tokenizer: Tokenizer | None
    # The room that a prompt must leave in the model's context.
    reply_tokens = 0

    @abstractmethod
    def refuse_unfit(self, resources: Resources) -> None:
        """Raise `InputError` if the study's prompts can't be put to the model in this way."""

    @abstractmethod
    def request(self, prompt: Prompt) -> Request: ...

    @abstractmethod
    def fingerprint(self, request: Request) -> bytes:
        """What the request adds to its condition's `prompts_sha256`."""

    @abstractmethod
    def scored_choices(self, answers: list[str] | None) -> list[str] | None:
        """Of the answers that all rows share, those that a prediction is a position among."""

    @property
    def tokenization(self) -> Tokenization:
        if self.tokenizer:
            return self.tokenizer.tokenization
        return Tokenization(start_tokens=[], max_tokens=0)

    def fits(self, request: Request) -> bool:
        limit = self.tokenization.max_tokens
        return not limit or request.length + self.reply_tokens <= limit


class ChoiceEncoder(Encoder):
    record_kind = "scored"
    rubric_wording = wording.FOR_LIKELIHOODS
    tokenizer: Tokenizer

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def refuse_unfit(self, resources: Resources) -> None:
        source = resources.study.prompt.reply
        if source and compiled_reply(source).up_to_answer is None:
            raise InputError(
                "Likelihoods need {{answer}} before any column in prompt.reply. For a model to "
                "reason first, let it write: add `generation` with an `extract`."
            )

    def request(self, prompt: Prompt) -> Request:
        return score_request(self.tokenizer, prompt)

    def fingerprint(self, request: Request) -> bytes:
        return b"".join(map(_token_bytes, request.candidates))

    def scored_choices(self, answers: list[str] | None) -> list[str] | None:
        return answers


class ReplyEncoder(Encoder):
    record_kind = "written"
    rubric_wording = wording.FOR_REPLIES

    def __init__(self, tokenizer: Tokenizer | None, reply_tokens: int) -> None:
        self.tokenizer, self.reply_tokens = tokenizer, reply_tokens

    def refuse_unfit(self, resources: Resources) -> None:
        if (task := resources.task) and not task.writes:
            raise InputError(
                f"The task {task.name} is scored by likelihoods, which `generation` and hosted "
                "models don't give. Use a local model, or a task of type generate_until."
            )

    def request(self, prompt: Prompt) -> Request:
        return reply_request(self.tokenizer, prompt)

    def fingerprint(self, request: Request) -> bytes:
        tokens = _token_bytes(request.candidates[0]) if request.candidates else b"0,0;"
        return hashlib.sha256(request.text.encode()).digest() + tokens

    def scored_choices(self, answers: list[str] | None) -> None:
        return None


def _token_bytes(candidate: Candidate) -> bytes:
    sizes = f"{candidate.length},{candidate.scored};"
    return sizes.encode() + candidate.tokens.astype("<i4", copy=False).tobytes()
