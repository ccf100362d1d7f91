"""Share long prefixes by copying the model's own cache.

This is for models whose attention can't be replaced: ALiBi, recurrent and hybrid ones. A cache is
only ever copied and extended, never cut back, and no custom mask is used.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from shotorder.backends.interface import Scored
from shotorder.backends.local.tree import common_length
from shotorder.backends.logits import last_rows
from shotorder.prompt.prompt import Candidate, Tokens

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
# A shorter stretch costs less to compute again than a forward pass of its own.
_WORTH_SHARING = 16


class Cached:
    path = "cache"

    def __init__(self, model: Any) -> None:
        self._model = model
        accepted = inspect.signature(model.forward).parameters
        names = [name for name in _CACHE_NAMES if name in accepted]
        if not names:
            raise NotImplementedError("the model takes no cache")
        self._name = names[0]
        self.tokens_computed = 0

    def score(self, candidates: Sequence[Candidate]) -> Scored:
        # Each entry: candidates that agree on their first `done` tokens, and the cache of those.
        pending: list[tuple[list[int], int, Any]] = [(list(range(len(candidates))), 0, None)]
        while pending:
            group, done, cache = pending.pop()
            first = candidates[group[0]].tokens[:-1]
            common = min(common_length(first, candidates[i].tokens[:-1]) for i in group)
            if all(candidates[index].length - 1 == common for index in group):
                rows = max(candidates[index].scored for index in group)
                logits, _ = self._extend(cache, first[done:], rows)
                for index in group:
                    scored, targets = candidates[index].scored, candidates[index].targets
                    logprobs = logits[-scored:].float().log_softmax(-1)
                    yield index, logprobs[range(scored), targets].tolist()
                continue
            first_read = min(candidates[i].length - candidates[i].scored - 1 for i in group)
            shareable = min(common, first_read)
            if shareable - done >= _WORTH_SHARING:
                cache, done = self._extend(cache, first[done:shareable])[1], shareable
            branches = defaultdict(list)
            for index in group:
                branches[candidates[index].tokens[:-1][common : common + 1].tobytes()].append(index)
            pending += [(branch, done, cache) for branch in branches.values()]

    def _extend(self, cache: Any, tokens: Tokens, rows: int = 1) -> tuple[Any, Any]:
        with torch.inference_mode():
            batch = torch.tensor([tokens.tolist()], device=self._model.device)
            options = {self._name: copy.deepcopy(cache), **last_rows(self._model, rows)}
            output = self._model(batch, use_cache=True, **options)
        self.tokens_computed += len(tokens)
        return output.logits[0], getattr(output, self._name)
