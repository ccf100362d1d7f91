"""Sample continuations from a local model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from shotorder.backends.interface import Reply, Sampling
from shotorder.backends.local.prefill import starting_from
from shotorder.prompt.thinking import closes_thinking, marks_thinking, opens_thinking

_BLOCKED_NGRAM = 3
# More than any mark that opens thinking has.
_OPENING_TOKENS = 32


def write_replies(
    model: Any, tokenizer: Any, prompts: Sequence[list[int]], settings: Sampling, cache: Any = None
) -> list[Reply]:
    """Write the text that follows each prompt, up to a stop token or a stop text.

    `cache` is of the start of an only prompt.
    """
    stops = settings.stop_tokens
    width, padding = max(map(len, prompts)), stops[0] if stops else 0
    batch = [[padding] * (width - len(prompt)) + prompt for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    sampled = {"do_sample": True, "temperature": settings.temperature, "top_k": settings.top_k or 0}
    # A model's own settings, such as a repetition penalty, are no part of the plan.
    model.generation_config = GenerationConfig(
        max_new_tokens=settings.max_tokens,
        eos_token_id=stops or None,
        pad_token_id=padding,
        **(sampled if settings.temperature else {"do_sample": False}),
    )
    blockers = [] if settings.repeatable is None else [_NoRepeats(set(settings.repeatable))]

    def has_stop_text(tokens: Any, *_: Any, **__: Any) -> Any:
        texts = tokenizer.batch_decode(tokens[:, width:], clean_up_tokenization_spaces=False)
        return torch.tensor(
            [_stop_at(text, settings) is not None for text in texts], device=model.device
        )

    with torch.random.fork_rng(devices=[]), torch.inference_mode():
        torch.manual_seed(settings.seed)
        output = model.generate(
            torch.tensor(batch, device=model.device),
            attention_mask=torch.tensor(mask, device=model.device),
            logits_processor=LogitsProcessorList(blockers),
            stopping_criteria=StoppingCriteriaList([has_stop_text] if settings.stop_texts else []),
            **starting_from(cache),
        )
    replies = [_reply(tokenizer, tokens, settings) for tokens in output[:, width:].tolist()]
    return [
        replace(reply, failure="cut-off")
        if opens_thinking(tokenizer.decode(prompt[-_OPENING_TOKENS:]))
        and not closes_thinking(reply.text)
        else reply
        for prompt, reply in zip(prompts, replies, strict=True)
    ]


def _reply(tokenizer: Any, tokens: list[int], settings: Sampling) -> Reply:
    end = next((n for n, token in enumerate(tokens) if token in settings.stop_tokens), len(tokens))
    added = tokenizer.added_tokens_decoder
    silent = {
        n for n, token in added.items() if token.special and not marks_thinking(token.content)
    }
    said = [token for token in tokens[:end] if token not in silent]
    text = str(tokenizer.decode(said, clean_up_tokenization_spaces=False))
    if (stop := _stop_at(text, settings)) is not None:
        return Reply(text[:stop])
    return Reply(text, None if end < len(tokens) else "cut-off")


def _stop_at(text: str, settings: Sampling) -> int | None:
    """Find where the first stop text begins. White space before the reply stops nothing."""
    start = len(text) - len(text.lstrip())
    positions = [text.find(stop, start) for stop in settings.stop_texts if stop]
    return min((position for position in positions if position >= 0), default=None)


@dataclass(frozen=True)
class _NoRepeats:
    repeatable: set[int]

    def __call__(self, tokens: Any, scores: Any) -> Any:
        if tokens.shape[1] < _BLOCKED_NGRAM:
            return scores
        ngrams = tokens.unfold(1, _BLOCKED_NGRAM, 1)
        repeats = (ngrams[:, :, :-1] == tokens[:, None, 1 - _BLOCKED_NGRAM :]).all(-1)
        for row in range(len(tokens)):
            blocked = set(ngrams[row, repeats[row], -1].tolist()) - self.repeatable
            scores[row, list(blocked)] = -torch.inf
        return scores
