"""An ordinary forward pass for each sequence: the standard that the fast paths are held to."""

from collections.abc import Sequence
from typing import Any

import torch

from shotorder.backends.interface import Scored
from shotorder.backends.logits import last_rows
from shotorder.prompt.prompt import Candidate, Tokens


class Plain:
    path = "plain"

    def __init__(self, model: Any) -> None:
        self._model = model
        self.tokens_computed = 0

    def score(self, candidates: Sequence[Candidate]) -> Scored:
        previous, logits = None, torch.empty(0)
        for index, candidate in enumerate(candidates):
            inputs = candidate.tokens[:-1].tolist()
            # Single-token choices of one prompt have the same input.
            if inputs != previous or len(logits) < candidate.scored:
                previous, logits = inputs, self.last_logits(candidate.tokens[:-1], candidate.scored)
            logprobs = logits[-candidate.scored :].log_softmax(-1)
            yield index, logprobs[range(candidate.scored), candidate.targets].tolist()

    def last_logits(self, tokens: Tokens, count: int) -> Any:
        """Return the logits after each of the last `count` tokens."""
        with torch.inference_mode():
            batch = torch.tensor([tokens.tolist()], device=self._model.device)
            logits = self._model(batch, use_cache=False, **last_rows(self._model, count)).logits
        self.tokens_computed += len(tokens)
        return logits[0, -count:].float()

    def next_logits(self, tokens: Tokens) -> Any:
        return self.last_logits(tokens, 1)[0]
