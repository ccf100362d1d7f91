"""From a prompt to a request. This is the one place that owns the context/candidate boundary."""

import json
import re
from collections.abc import Sequence

import numpy as np

from shotorder.errors import InputError, brief
from shotorder.prompts.prompt import Messages, Prompt
from shotorder.prompts.request import Candidate, Request, Tokens
from shotorder.prompts.style import PromptStyle
from shotorder.prompts.thinking import opens_thinking, without_thinking
from shotorder.prompts.tokenizer import Tokenizer


def score_request(tokenizer: Tokenizer, prompt: Prompt) -> Request:
    contexts, continuations, is_adapted = prompt.contexts, prompt.continuations, False
    if prompt.messages:
        messages = _with_known_roles(tokenizer, prompt.messages, prompt.system_may_move)
        text, continuations = _chat_choices(tokenizer, messages, continuations)
        contexts = (text,) * len(continuations)
        is_adapted = (messages, continuations) != (prompt.messages, prompt.continuations)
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
        return _continuing(tokenizer, _chat_text(tokenizer, messages), messages)
    return _continuing(tokenizer, prompt.text, prompt.messages)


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
        return _continuing(tokenizer, request.text + added, None)
    messages = list(request.messages)
    for reply, repair in repairs:
        said = (without_thinking(reply) or "").strip()
        messages.append({"role": "assistant", "content": said or "(no reply)"})
        messages.append({"role": "user", "content": repair})
    return _continuing(tokenizer, tokenizer.apply_chat(messages) if tokenizer else "", messages)


def stops(tokenizer: Tokenizer | None, style: PromptStyle) -> tuple[list[int], list[str]]:
    """The tokens and the texts that end a reply."""
    tokens = tokenizer.stop_tokens if tokenizer else []
    if style.chat:
        return tokens, []
    if style.until is not None:
        return tokens, list(style.until)
    # Without a chat template, a model would go on to write the next example.
    if style.has_long_replies:
        opening = re.split(r"\{[{%#]", style.template or "")[0].rstrip()
        return tokens, [style.example_separator + opening]
    return tokens, [style.example_separator if style.rubric else "\n"]


def _continuing(tokenizer: Tokenizer | None, text: str, messages: Messages | None) -> Request:
    if not tokenizer:
        return Request((json.dumps(messages),), ("",), [], messages)
    return Request((text,), ("",), [Candidate(_started(tokenizer, text), 0)], messages)


def _started(tokenizer: Tokenizer, text: str) -> Tokens:
    tokens = tokenizer.pieces.tokens(text)
    opening = tokens[: len(tokenizer.tokenization.start_tokens)].tolist()
    return np.concatenate([np.array(tokenizer.missing_start(opening), np.int32), tokens])


def _with_known_roles(tokenizer: Tokenizer, messages: Messages, may_move: bool) -> Messages:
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
    system, *rest = messages
    if system["role"] != "system":
        return messages
    first = {"role": "user", "content": f"{system['content']}\n\n{rest[0]['content']}"}
    return [first, *rest[1:]]


def _chat_choices(
    tokenizer: Tokenizer, messages: Messages, answers: tuple[str, ...]
) -> tuple[str, tuple[str, ...]]:
    """The context, and each answer as the template writes an assistant's turn up to its end."""
    text = _chat_text(tokenizer, messages)
    if opens_thinking(text):
        raise InputError(
            "The model's chat template opens a thinking block, inside which a choice's score means "
            "nothing.\nTurn it off in prompt.chat_options, as with {enable_thinking: false}, or "
            "let the model write: generation: {max_tokens: 2000}."
        )
    context, space = tokenizer.chat_form.split(text)
    return context, tuple(space + tokenizer.chat_form.written(each) for each in answers)


def _chat_text(tokenizer: Tokenizer, messages: Messages) -> str:
    text = tokenizer.apply_chat(messages)
    for message in messages:
        role, content = message["role"], message["content"]
        if content.strip() not in text:
            raise InputError(
                f"The model's chat template drops or changes the {role} message "
                f"{brief(content, 40)}. Use another placement, or prompt.chat: false."
            )
    return text
