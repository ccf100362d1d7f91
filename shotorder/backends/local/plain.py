"""An ordinary forward pass for each sequence: the standard that the fast paths are held to."""

from collections.abc import Sequence
from typing import Any

import torch

from shotorder.backends.interface import Scored
from shotorder.backends.logits import last_rows
from shotorder.prompt.prompt import Candidate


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
                rows = last_rows(self._model, candidate.scored)
                with torch.inference_mode():
                    batch = torch.tensor([inputs], device=self._model.device)
                    previous, logits = inputs, self._model(batch, use_cache=False, **rows).logits[0]
                self.tokens_computed += len(inputs)
            logprobs = logits[-candidate.scored :].float().log_softmax(-1)
            yield index, logprobs[range(candidate.scored), candidate.targets].tolist()
