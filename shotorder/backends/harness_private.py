"""Every use of a private name of lm-eval. Check these when it is upgraded."""

from typing import Any

from lm_eval.models.huggingface import HFLM
from lm_eval.tasks._yaml_loader import load_yaml as load_yaml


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
