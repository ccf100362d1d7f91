"""A PEFT adapter's files. Their pins lie among the model's, so that it counts as another model."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shotorder.data.model_contents import ADAPTER, ModelContents
from shotorder.errors import InputError

# What an adapter's names start with in `model.sha256`.
PREFIX = "adapter:"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# Others change the input or the forward pass, and not just the layers.
_KINDS = ("LORA", "IA3")


def of_model(pins: dict[str, str] | None) -> dict[str, str]:
    return {name: x for name, x in (pins or {}).items() if not name.startswith(PREFIX)}


def of_adapter(pins: dict[str, str] | None) -> dict[str, str]:
    own = {name: x for name, x in (pins or {}).items() if name.startswith(PREFIX)}
    return {name.removeprefix(PREFIX): digest for name, digest in own.items()}


@dataclass(frozen=True)
class AdapterContents:
    name: str
    contents: ModelContents

    def loaded(self) -> list[str]:
        """Its settings, its weights, and any tokenizer that it was trained with."""
        weights = list(filter(self.contents.has, _WEIGHTS))[:1]
        if not (self.contents.has(ADAPTER) and weights):
            raise InputError(f"The adapter {self.name} needs {ADAPTER} and {_WEIGHTS[0]}")
        return [ADAPTER, *weights, *self.contents.tokenizer()]

    def refuse_unsupported(self) -> None:
        settings = read_settings(self.contents.path_of(ADAPTER))
        kind = "aLoRA" if settings.get("alora_invocation_tokens") else settings.get("peft_type")
        if kind not in _KINDS or settings.get("layer_replication"):
            raise InputError(
                f"The adapter {self.name} is of the kind {kind}, or changes the model's shape. "
                "Only plain LoRA and IA3 are loaded; save the model with it merged in."
            )


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{path} is no JSON object") from None
