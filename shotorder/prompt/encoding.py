"""Turn a prompt into a request. This is the one place that decides where a context ends."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from shotorder.data.dataset import Dataset
from shotorder.data.messages import as_plain
from shotorder.data.templates import compiled_reply, one_starts_another, opening_of
from shotorder.data.tools import Tool
from shotorder.errors import InputError, brief
from shotorder.hashing import sha256_text
from shotorder.prompt.prompt import Candidate, Messages, Prompt, Request, Tokens
from shotorder.prompt.style import PromptStyle
from shotorder.prompt.thinking import opens_thinking, without_thinking
from shotorder.prompt.tokenizer import Tokenizer
from shotorder.store.formats import Tokenization
from shotorder.study import wording
from shotorder.study.schema import StudyConfig


def score_request(tokenizer: Tokenizer, prompt: Prompt) -> Request:
    contexts, continuations, is_adapted = prompt.contexts, prompt.continuations, False
    if prompt.messages:
        messages = _with_known_roles(tokenizer, prompt.messages, prompt.system_may_move)
        text, continuations = _chat_choices(tokenizer, messages, prompt.tools, continuations)
        contexts = (text,) * len(continuations)
        is_adapted = (messages, continuations) != (as_plain(prompt.messages), prompt.continuations)
    stems = {text: _started(tokenizer, text) for text in dict.fromkeys(contexts)}
    candidates = []
    for text, rest in zip(contexts, continuations, strict=True):
        added = tokenizer.pieces.added(text, rest)
        if added is None or not len(added):
            raise InputError(
                f"a token spans the join of {brief(text[-15:])} and {brief(rest)}.\nChange "
                "prompt.answer_separator (a space usually works), and end the template "
                "without white space."
            )
        if not len(stems[text]):
            raise InputError("the prompt is empty; add text to it, or set model.bos: always")
        candidates.append(Candidate(added, len(added), stems[text]))
    return Request(contexts, continuations, candidates, is_adapted=is_adapted)


def reply_request(tokenizer: Tokenizer | None, prompt: Prompt) -> Request:
    if tokenizer and prompt.messages:
        messages = _with_known_roles(tokenizer, prompt.messages, prompt.system_may_move)
        text = _chat_text(tokenizer, messages, prompt.tools)
        prompt = replace(prompt, text=text, messages=messages)
    return _continuing(tokenizer, prompt)


def repair_request(
    tokenizer: Tokenizer | None,
    style: PromptStyle,
    request: Request,
    repairs: Sequence[tuple[str, str]],
) -> Request:
    """`request` again, followed by each earlier reply and the repair prompt that it got."""
    if not request.messages:
        gap = style.example_separator
        added = "".join(f"{reply}{gap}{repair}\nAnswer:" for reply, repair in repairs)
        return _continuing(tokenizer, Prompt(request.text + added))
    messages = list(request.messages)
    for reply, repair in repairs:
        said = (without_thinking(reply) or "").strip()
        messages.append({"role": "assistant", "content": said or "(no reply)"})
        messages.append({"role": "user", "content": repair})
    text = tokenizer.apply_chat(messages, tools=request.tools) if tokenizer else ""
    prompt = Prompt(text, messages, tools=request.tools, fields=request.fields, row=request.row)
    return _continuing(tokenizer, prompt)


def stops(tokenizer: Tokenizer | None, style: PromptStyle) -> tuple[list[int], list[str]]:
    """The tokens and the texts that end a reply."""
    tokens = tokenizer.stop_tokens if tokenizer else []
    if style.chat:
        return tokens, []
    if style.until is not None:
        return tokens, list(style.until)
    # Without a chat template, a model would go on to write the next example.
    if style.has_long_replies:
        return tokens, [style.example_separator + opening_of(style.template or "")]
    return tokens, [style.example_separator if style.rubric else "\n"]


def stop_position(text: str, stop_texts: Sequence[str]) -> int | None:
    """Find where the first stop text begins. White space before the reply stops nothing."""
    start = len(text) - len(text.lstrip())
    positions = [text.find(stop, start) for stop in stop_texts if stop]
    return min((position for position in positions if position >= 0), default=None)


def hosted_text(prompt: Prompt) -> str:
    """Spell a hosted model's prompt as one text. Fields and rows could hold a secret."""
    more = {"tools": prompt.tools} if prompt.tools else {}
    hashes = {
        f"{name}_sha256": sha256_text(json.dumps(value, sort_keys=True, default=str))
        for name, value in (("fields", prompt.fields), ("row", prompt.row))
        if value is not None
    }
    request = {"messages": prompt.messages, **more, **hashes}
    return json.dumps(request if more or hashes else prompt.messages)


def _continuing(tokenizer: Tokenizer | None, prompt: Prompt) -> Request:
    text = prompt.text if tokenizer else hosted_text(prompt)
    candidates = [Candidate(_started(tokenizer, text), 0)] if tokenizer else []
    return Request(
        (text,), ("",), candidates, prompt.messages, False, prompt.tools, prompt.fields, prompt.row
    )


def _started(tokenizer: Tokenizer, text: str) -> Tokens:
    tokens = tokenizer.pieces.tokens(text)
    opening = tokens[: len(tokenizer.tokenization.start_tokens)].tolist()
    return np.concatenate([np.array(tokenizer.missing_start(opening), np.int32), tokens])


def _with_known_roles(tokenizer: Tokenizer, messages: Messages, may_move: bool) -> Messages:
    messages = as_plain(messages)
    if messages[0]["role"] != "system" or tokenizer.chat_form.has_system_role:
        return messages
    if not may_move:
        raise InputError(
            "The model's chat template has no system role. Put that text in a user message, "
            "or use a placement outside the system message."
        )
    return with_system_in_user(messages)


def with_system_in_user(messages: Messages) -> Messages:
    """Where the template has no system role, that text opens the user's first message."""
    system, *rest = as_plain(messages)
    if system["role"] != "system":
        return messages
    first = {"role": "user", "content": f"{system['content']}\n\n{rest[0]['content']}"}
    return [first, *rest[1:]]


def _chat_choices(
    tokenizer: Tokenizer, messages: Messages, tools: list[Tool] | None, answers: tuple[str, ...]
) -> tuple[str, tuple[str, ...]]:
    """The context, and each answer as the template writes an assistant's turn up to its end."""
    text = _chat_text(tokenizer, messages, tools)
    if opens_thinking(text):
        raise InputError(
            "The model's chat template opens a thinking block, inside which a choice's score means "
            "nothing.\nTurn it off in prompt.chat_options, as with {enable_thinking: false}, or "
            "let the model write: generation: {max_tokens: 2000}."
        )
    context, space = tokenizer.chat_form.split(text)
    return context, tuple(space + tokenizer.chat_form.written(answer) for answer in answers)


def _chat_text(tokenizer: Tokenizer, messages: Messages, tools: list[Tool] | None) -> str:
    text = tokenizer.apply_chat(messages, tools=tools)
    if tools and text == tokenizer.apply_chat(messages):
        raise InputError(
            "The model's chat template doesn't show tools. Use a model whose template does, or "
            "write them into the prompt as a list."
        )
    for message in messages:
        role, content = message["role"], message["content"]
        if content.strip() not in text:
            raise InputError(
                f"The model's chat template drops or changes the {role} message "
                f"{brief(content, 40)}. Use another placement, or prompt.chat: false."
            )
    return text


class Encoder(ABC):
    """All that planning knows of the backend."""

    record_kind: ClassVar[Literal["scored", "written"]]
    rubric_wording: ClassVar[wording.RubricWording]
    # None where the backend takes messages.
    tokenizer: Tokenizer | None
    # The room that a prompt must leave in the model's context.
    reply_tokens = 0

    @abstractmethod
    def refuse_unfit(self, dataset: Dataset) -> None:
        """Raise `InputError` if the study's prompts can't be put to the model in this way."""

    @abstractmethod
    def request(self, prompt: Prompt) -> Request: ...

    @abstractmethod
    def fingerprint(self, request: Request) -> bytes:
        """What the request adds to its condition's `prompts_sha256`."""

    @abstractmethod
    def scored_choices(self, answers: list[str] | None) -> list[str] | None:
        """Of the answers that all rows share, those that a prediction is a position among."""

    def answer_end(self, study: StudyConfig) -> str:
        """What is scored after each answer where one starts another, so that the longer can win."""
        return ""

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

    def refuse_unfit(self, dataset: Dataset) -> None:
        source = dataset.study.prompt.reply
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

    def answer_end(self, study: StudyConfig) -> str:
        prompt = study.prompt
        # A task is scored as lm-eval scores it, and a rubric ends its own grades.
        if prompt.answer_end is not None or study.task or study.judge:
            return prompt.answer_end or ""
        word_lists = [prompt.answers, *((study.vary and study.vary.choices) or {}).values()]
        if all(words and not one_starts_another(words) for words in word_lists):
            return ""
        if prompt.chat:
            return self.tokenizer.chat_form.closing.rstrip() or prompt.example_separator
        following = prompt.reason_separator if study.examples.reason else prompt.example_separator
        # Alone, two line breaks can be one token, which the model never sees before more text.
        return "\n" if following.startswith("\n") else following.rstrip(" ")


class ReplyEncoder(Encoder):
    record_kind = "written"
    rubric_wording = wording.FOR_REPLIES

    def __init__(self, tokenizer: Tokenizer | None, reply_tokens: int) -> None:
        self.tokenizer, self.reply_tokens = tokenizer, reply_tokens

    def refuse_unfit(self, dataset: Dataset) -> None:
        if (task := dataset.task) and not task.writes:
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
