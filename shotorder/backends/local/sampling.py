"""Sample continuations from a local model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from shotorder.backends.interface import Reply, Sampling

_BLOCKED_NGRAM = 3


def write_replies(
    model: Any, tokenizer: Any, prompts: Sequence[list[int]], settings: Sampling
) -> list[Reply]:
    """For each prompt, the new text before any stop token or stop text."""
    stops = settings.stop_tokens
    width, padding = max(map(len, prompts)), stops[0] if stops else 0
    batch = [[padding] * (width - len(each)) + each for each in prompts]
    mask = [[0] * (width - len(each)) + [1] * len(each) for each in prompts]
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
        return torch.tensor([settings.stop_text in x.lstrip() for x in texts], device=model.device)

    with torch.random.fork_rng(devices=[]), torch.inference_mode():
        torch.manual_seed(settings.seed)
        output = model.generate(
            torch.tensor(batch, device=model.device),
            attention_mask=torch.tensor(mask, device=model.device),
            logits_processor=LogitsProcessorList(blockers),
            stopping_criteria=StoppingCriteriaList([has_stop_text] if settings.stop_text else []),
        )
    return [_reply(tokenizer, tokens, settings) for tokens in output[:, width:].tolist()]


def _reply(tokenizer: Any, tokens: list[int], settings: Sampling) -> Reply:
    end = next((n for n, token in enumerate(tokens) if token in settings.stop_tokens), len(tokens))
    text = str(tokenizer.decode(tokens[:end], clean_up_tokenization_spaces=False))
    start = len(text) - len(text.lstrip())
    if settings.stop_text and (stop := text.find(settings.stop_text, start)) >= 0:
        return Reply(text[:stop])
    return Reply(text, None if end < len(tokens) else "cut-off")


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
