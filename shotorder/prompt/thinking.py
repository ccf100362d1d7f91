"""A reasoning model's thinking, which is no part of its answer."""

import re

# What opens and closes it. The last two are channels, as gpt-oss and Gemma write them.
_PAIRS = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("\u25c1think\u25b7", "\u25c1/think\u25b7"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
    ("<|channel>thought", "<channel|>"),
]
_OPENINGS = [opening for opening, _ in _PAIRS]
_MARK = re.compile("(" + "|".join(re.escape(mark) for pair in _PAIRS for mark in pair) + ")")


def without_thinking(reply: str) -> str | None:
    """None if a block never closes. A closing mark alone ends a block that the prompt opened."""
    kept: list[str] = []
    is_thinking = False
    for position, part in enumerate(_MARK.split(reply)):
        is_mark = position % 2 == 1
        if not is_mark:
            kept += [] if is_thinking else [part]
        elif part in _OPENINGS:
            is_thinking = True
        elif is_thinking:
            is_thinking = False
        else:
            kept = []
    return None if is_thinking else "".join(kept)


def has_thinking(reply: str, prompt: str) -> bool:
    """Whether the reply has a block with text in it, of a kind that the prompt doesn't ask for."""
    return any(
        reply.split(opening, 1)[-1].partition(closing)[0].strip()
        for opening, closing in _PAIRS
        if (opening in reply or closing in reply) and opening not in prompt
    )


def opens_thinking(prompt: str) -> bool:
    """Whether a chat template has left the model inside a block."""
    return prompt.rstrip().endswith(tuple(_OPENINGS))


def closes_thinking(reply: str) -> bool:
    return any(closing in reply for _, closing in _PAIRS)


def marks_thinking(token: str) -> bool:
    """Whether a special token must stay in a reply's text, to show where its thinking is."""
    return any(token in mark for pair in _PAIRS for mark in pair)
