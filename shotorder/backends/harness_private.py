"""Every use of a private name of lm-eval. Check these when it is upgraded."""

from collections import defaultdict
from typing import Any

import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks._yaml_loader import load_yaml as load_yaml

from shotorder.backends.logits import last_rows


class HarnessModel(HFLM):
    """`HFLM` under the plan's BOS policy, and with the study's boundary."""

    start_tokens: list[int]
    moves_white_space: bool

    def tok_encode(self, string: str, **_: Any) -> list[int]:
        tokens: list[int] = super().tok_encode(string, add_special_tokens=False)
        has_start = tokens[: len(self.start_tokens)] == self.start_tokens
        return tokens if has_start else self.start_tokens + tokens

    def _encode_pair(self, context: str, continuation: str) -> Any:
        if self.moves_white_space:
            return super()._encode_pair(context, continuation)
        tokens = self.tok_encode(context)
        return tokens, self.tok_encode(context + continuation)[len(tokens) :]


class LeanHarnessModel(HarnessModel):
    """Computes only the logits that lm-eval goes on to read. It takes one sequence at a time."""

    def _loglikelihood_tokens(self, requests: list[Any], **options: Any) -> list[Any]:
        by_length: dict[int, dict[int, Any]] = defaultdict(dict)
        answers: dict[int, Any] = {}
        for position, request in enumerate(requests):
            by_length[len(request[2])][position] = request
        for length, of_length in by_length.items():
            self._rows = last_rows(self.model, length)
            scored = super()._loglikelihood_tokens(list(of_length.values()), **options)
            answers.update(zip(of_length, scored, strict=True))
        return [answers[position] for position in range(len(requests))]

    def _model_call(self, inps: Any, **_: Any) -> Any:
        with torch.no_grad():
            return self.model(inps, use_cache=False, **self._rows).logits
