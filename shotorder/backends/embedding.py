"""Embed texts with a retriever's model, pooled as sentence-transformers would."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from shotorder.data.dataset import Dataset
from shotorder.data.model_files import EMBEDDING_SETTINGS, ModelFiles, read_settings
from shotorder.errors import InputError, need_full_install
from shotorder.plan.retrieval import Embed
from shotorder.store.table import Array
from shotorder.study.schema import Model

_BATCH, _USUAL_TOKENS = 32, 512
_POOLINGS = {"pooling_mode_mean_tokens", "pooling_mode_cls_token", "pooling_mode_lasttoken"}


def embedder(dataset: Dataset) -> Embed | None:
    """Return None unless the study retrieves with a model. Its weights load on first use."""
    study, retriever = dataset.study, dataset.study.examples.retriever
    if not (retriever and retriever.is_model):
        return None
    of_retriever = study.model_copy(update={"model": Model(**retriever.model_dump())})
    return _Embedder(ModelFiles(of_retriever, dataset.base, dataset.access)).embed


class _Embedder:
    def __init__(self, files: ModelFiles) -> None:
        self._files = files

    @cached_property
    def _loaded(self) -> tuple[Any, Any, str, int]:
        """Return the tokenizer, the model, its pooling and its longest input."""
        need_full_install("An embedding model")
        import transformers

        files, name = self._files, self._files.study.model.id
        steps, *paths = (files.folder(weights=True) / file for file in EMBEDDING_SETTINGS)
        pooling, lengths = (read_settings(path) if path.exists() else {} for path in paths)
        modes = [key for key in pooling if key.startswith("pooling_mode_") and pooling[key]]
        has_layers = steps.exists() and "Dense" in steps.read_text("utf-8")
        if has_layers or len(modes) != 1 or modes[0] not in _POOLINGS:
            raise InputError(
                f"examples.retriever: {name} must be a sentence-transformers model that pools by "
                "the mean, the first token or the last, with no dense layer."
            )
        tokenizer = files.load(transformers.AutoTokenizer, padding_side="right")
        model = files.load(transformers.AutoModel, weights=True, dtype="float32").eval()
        return tokenizer, model, modes[0], lengths.get("max_seq_length") or _USUAL_TOKENS

    def embed(self, texts: Sequence[str]) -> Array:
        """Return a vector of length 1 for each text."""
        # Texts of similar length need little padding.
        order = np.argsort([len(text) for text in texts], kind="stable")
        batches = (order[start : start + _BATCH] for start in range(0, len(order), _BATCH))
        vectors = np.concatenate([self._pooled([texts[n] for n in batch]) for batch in batches])
        return np.asarray((vectors / np.linalg.norm(vectors, axis=1)[:, None])[order.argsort()])

    def _pooled(self, texts: list[str]) -> Array:
        import torch

        tokenizer, model, pooling, longest = self._loaded
        inputs = tokenizer(
            texts, padding=True, truncation=True, max_length=longest, return_tensors="pt"
        )
        with torch.inference_mode():
            states, mask = model(**inputs).last_hidden_state.numpy(), inputs.attention_mask.numpy()
        if pooling == "pooling_mode_mean_tokens":
            return np.asarray(np.sum(states * mask[..., None].astype(np.float32), 1))
        position = mask.sum(1) - 1 if pooling == "pooling_mode_lasttoken" else 0
        return np.asarray(states[np.arange(len(states)), position])
