"""Walk the prefix tree in chunks, computing each distinct token once."""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from shotorder.backends.interface import Scored
from shotorder.backends.local import attention, kernels, private
from shotorder.backends.local.model import free_bytes, is_out_of_memory
from shotorder.backends.local.tree import Tree, block_of, build_tree
from shotorder.errors import InputError
from shotorder.prompt.prompt import Candidate

# (chunk, block) in tokens. A processor wants both in its cache; a GPU wants few, large kernels.
_CPU_SIZES, _GPU_SIZES = (1_152, 64), (16_384, 1_024)
_SMALLEST_CHUNK = 16


def bytes_per_token(model: Any) -> int:
    """A generous estimate of one token's activations inside a layer."""
    config = model.config.get_text_config()
    inner = getattr(config, "intermediate_size", None)
    inner = inner if isinstance(inner, int) else 4 * config.hidden_size
    return int(model.dtype.itemsize * (16 * config.hidden_size + 6 * inner))


def working_bytes(model: Any, longest: int) -> int:
    """Host memory that a full chunk, or a plain pass over the longest prompt, can add."""
    if model.device.type != "cpu":
        return 0
    return max(_CPU_SIZES[0], longest) * bytes_per_token(model)


class Shared:
    path = "tree"

    def __init__(self, model: Any, *, tuned: bool = True) -> None:
        # A twin on the same weights, so that `plain` and lm-eval keep the untouched model.
        tensors = chain(model.parameters(), model.buffers())
        self.twin = copy.deepcopy(model, {id(tensor): tensor for tensor in tensors})
        private.set_attention(self.twin, attention.register())
        chunk, self.block = _CPU_SIZES if model.device.type == "cpu" else _GPU_SIZES
        fitting = free_bytes(model.device) // 2 // bytes_per_token(model)
        self.chunk = max(_SMALLEST_CHUNK, min(chunk, fitting))
        self.tokens_computed = 0
        # The nodes of the current chunk at which a score is read.
        self._read: Any = None
        self.kernels: dict[str, str] | None = None
        if tuned:
            kernels.keep_freed_memory()
            kernels.fuse_activations(self.twin)
            kernels.thin_last_layer(self.twin, lambda: self._read)
            self.kernels = kernels.choose_linear(self.twin, self.chunk)

    def score(self, candidates: Sequence[Candidate]) -> Scored:
        pending = dict(enumerate(candidates))
        while pending:
            indices = list(pending)
            try:
                for owner, logprobs in self._walk(list(pending.values())):
                    del pending[indices[owner]]
                    yield indices[owner], logprobs
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if self.chunk <= _SMALLEST_CHUNK:
                    raise InputError(
                        f"{self.twin.device} is out of memory even for {self.chunk} tokens at a "
                        "time. Free some, or use a smaller model."
                    ) from None
                self.halve_chunk()

    def halve_chunk(self) -> None:
        self.chunk = max(_SMALLEST_CHUNK, self.chunk // 2)

    def _walk(self, candidates: Sequence[Candidate]) -> Scored:
        tree = build_tree(candidates)
        stacks = attention.Stacks(int(tree.depths.max()) + self.block)
        found: list[list[float]] = [[] for _ in candidates]
        read_nodes = np.unique(tree.read_nodes)
        start = 0
        while start < len(tree.tokens):
            stop = min(start + self.chunk, len(tree.tokens))
            # A row of logits is far larger than a token's activations, so reads are bounded too.
            too_many = np.searchsorted(read_nodes, start) + max(1, min(self.chunk // 4, 1024))
            if too_many < len(read_nodes):
                stop = min(stop, int(read_nodes[too_many]))
            reads = slice(*np.searchsorted(tree.read_nodes, [start, stop]))
            logprobs = self._forward(tree, stacks, start, stop, reads)
            self.tokens_computed += stop - start
            for owner, logprob in zip(tree.read_owners[reads].tolist(), logprobs, strict=True):
                found[owner].append(logprob)
                if len(found[owner]) == candidates[owner].scored:
                    yield owner, found[owner]
            start = stop

    def _forward(
        self, tree: Tree, stacks: attention.Stacks, start: int, stop: int, reads: slice
    ) -> list[float]:
        edges = range(start, stop, self.block)
        stacks.begin([block_of(tree.depths, at, min(at + self.block, stop)) for at in edges])
        nodes, rows = np.unique(tree.read_nodes[reads] - start, return_inverse=True)
        logits = self.logits(tree.tokens[start:stop], tree.depths[start:stop], nodes, stacks)
        read = self._on_device(rows), self._on_device(tree.read_targets[reads])
        return list(logits.float().log_softmax(-1)[read].tolist())

    def logits(self, tokens: Any, positions: Any, read: Any, state: attention.Attention) -> Any:
        """Run the twin on one row of tokens, and return the logits at the indices in `read`."""
        reset = attention.current.set(state)
        try:
            with torch.inference_mode():
                self._read = self._on_device(read)
                logits = self.twin(
                    self._on_device(tokens)[None],
                    position_ids=self._on_device(positions)[None],
                    use_cache=False,
                    logits_to_keep=self._read,
                ).logits[0]
        finally:
            attention.current.reset(reset)
        if len(logits) != len(read):
            raise NotImplementedError("the model can't apply its head to chosen positions")
        if state.calls < self.twin.config.get_text_config().num_hidden_layers:
            raise NotImplementedError("not every layer uses Transformers' attention interface")
        return logits

    def _on_device(self, values: Any) -> Any:
        return torch.as_tensor(values, dtype=torch.long, device=self.twin.device)
