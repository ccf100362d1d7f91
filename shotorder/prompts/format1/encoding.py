"""How format 1 turns a prompt into a request."""

import json
from collections.abc import Sequence

import numpy as np

from shotorder.errors import InputError, brief
from shotorder.prompts.prompt import Messages, Prompt, PromptStyle
from shotorder.prompts.request import Candidate, Request
from shotorder.prompts.tokenizer import Tokenizer


def score_request(tokenizer: Tokenizer, prompt: Prompt) -> Request:
    contexts = prompt.contexts
    if prompt.messages:
        contexts = (_chat_text(tokenizer, prompt.messages),) * len(prompt.continuations)
    distinct = list(dict.fromkeys(contexts))
    pairs = list(zip(contexts, prompt.continuations, strict=True))
    encoded = tokenizer.encode(distinct + [context + rest for context, rest in pairs])
    tokens_of = dict(zip(distinct, encoded, strict=False))
    candidates = []
    for (text, rest), whole in zip(pairs, encoded[len(distinct) :], strict=True):
        context = tokens_of[text]
        if whole[: len(context)] != context or len(whole) == len(context):
            raise InputError(
                f"a token spans the join of {brief(text[-15:])} and {brief(rest)}.\nChange "
                "prompt.answer_separator (a space usually works), and end the template "
                "without white space."
            )
        start = tokenizer.missing_start(context)
        if not start and not context:
            raise InputError("the prompt is empty; add text to it, or set model.bos: always")
        candidates.append(Candidate(np.array(start + whole, np.int32), len(whole) - len(context)))
    return Request(contexts, prompt.continuations, candidates)


def reply_request(tokenizer: Tokenizer | None, prompt: Prompt) -> Request:
    if tokenizer and prompt.messages:
        return _continuing(tokenizer, _chat_text(tokenizer, prompt.messages), prompt.messages)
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
        messages.append({"role": "assistant", "content": reply.strip() or "(no reply)"})
        messages.append({"role": "user", "content": repair})
    return _continuing(tokenizer, tokenizer.apply_chat(messages) if tokenizer else "", messages)


def stops(tokenizer: Tokenizer | None, style: PromptStyle) -> tuple[list[int], list[str]]:
    """The tokens and the texts that end a reply."""
    tokens = list(tokenizer.special_tokens) if tokenizer else []
    if style.chat:
        return tokens, []
    # Without a chat template, a model would go on to write the next example.
    return tokens, [style.example_separator if style.rubric else "\n"]


def _continuing(tokenizer: Tokenizer | None, text: str, messages: Messages | None) -> Request:
    if not tokenizer:
        return Request((json.dumps(messages),), ("",), [], messages)
    (tokens,) = tokenizer.encode([text])
    candidate = Candidate(np.array(tokenizer.missing_start(tokens) + tokens, np.int32), 0)
    return Request((text,), ("",), [candidate], messages)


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
