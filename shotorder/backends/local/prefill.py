"""Keep the model's cache of the examples, for the prompts that begin with them.

A prompt is always computed in the same blocks, so no reply depends on what was asked before it.
"""

import copy
import sys
from typing import Any

import torch
from transformers import GenerationConfig

from shotorder.backends.local.self_check import refuse_length_dependence
from shotorder.backends.local.tree import common_length
from shotorder.backends.logits import last_rows
from shotorder.errors import first_line
from shotorder.prompt.prompt import Tokens

BLOCK = 64
# Enough for an instruction, the examples after it, and a prompt that is repeated.
_KEPT = 3


class Prefill:
    def __init__(self, model: Any) -> None:
        self._model = model
        # Starts of the latest prompt, shortest first, each with its cache.
        self._kept: list[tuple[int, Any]] = []
        self._latest: Tokens | None = None

    def cache_of(self, prompt: Tokens) -> Any:
        """Return the cache of the whole blocks before the prompt's last token, if there are any."""
        end = (len(prompt) - 1) // BLOCK * BLOCK
        common = 0 if self._latest is None else common_length(self._latest, prompt)
        shared, self._latest = min(end, common // BLOCK * BLOCK), prompt
        self._kept = [entry for entry in self._kept if entry[0] <= shared]
        done, cache = self._kept[-1] if self._kept else (0, None)
        if shared > done:
            done, cache = shared, self._extended(cache, prompt[done:shared])
            self._kept[_KEPT - 1 :] = [(done, cache)]
        return self._extended(cache, prompt[done:end])

    def _extended(self, cache: Any, tokens: Tokens) -> Any:
        with torch.inference_mode():
            cache, rows = copy.deepcopy(cache), last_rows(self._model, 1)
            for start in range(0, len(tokens), BLOCK):
                block = torch.tensor(
                    [tokens[start : start + BLOCK].tolist()], device=self._model.device
                )
                cache = self._model(block, cache=cache, use_cache=True, **rows).cache
        return cache


def checked_prefill(model: Any, longest: Tokens, tolerance: float) -> tuple[Prefill | None, str]:
    """None, and why, if the next token's probabilities then differ from the model's own."""
    prefill = Prefill(model)
    try:
        # A repair makes a prompt longer, by no fixed amount.
        refuse_length_dependence(model, sys.maxsize)
        plain, ours = (_next_token(model, longest, x) for x in (None, prefill.cache_of(longest)))
    except Exception as error:  # An architecture can object in any way, and then goes without.
        return None, first_line(error)
    likeliest = plain.topk(min(8, len(plain))).indices
    gap = float((plain - ours)[likeliest].abs().max())
    return (prefill, "") if gap <= tolerance else (None, f"differs by {gap:.2g} per token")


def _next_token(model: Any, prompt: Tokens, cache: Any) -> Any:
    model.generation_config = GenerationConfig(
        max_new_tokens=1, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    tokens = torch.tensor([prompt.tolist()], device=model.device)
    with torch.inference_mode():
        output = model.generate(
            tokens, attention_mask=torch.ones_like(tokens), **starting_from(cache)
        )
    return output.logits[0][0].float().log_softmax(-1)


def starting_from(cache: Any) -> dict[str, Any]:
    return {} if cache is None else {"cache": cache}
