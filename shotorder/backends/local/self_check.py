"""Pick the fastest path that gives this model's own scores."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shotorder.backends.interface import Scorer, score_all
from shotorder.backends.local.cached import Cached
from shotorder.backends.local.plain import Plain
from shotorder.backends.local.shared import Shared
from shotorder.errors import first_line
from shotorder.prompt.prompt import Candidate

_CHECKED_TOKENS = 4


def fastest_exact(
    model: Any, longest: Candidate, tolerance: float
) -> tuple[Scorer, dict[str, Any]]:
    """The scorer, and notes on how it was chosen for the manifest."""
    checked, decoys = _probes(longest)
    expected = score_all(Plain(model), checked)
    rejected = {}
    for name, build in _paths(model):
        try:
            refuse_length_dependence(model, len(longest.tokens))
            scorer = build()
            scores = score_all(scorer, checked + decoys)
            gap = max(abs(sum(a) - sum(b)) / len(a) for a, b in zip(expected, scores, strict=False))
        except Exception as error:  # An architecture can object in any way; `plain` still works.
            rejected[name] = first_line(error)
            continue
        if gap <= tolerance and np.isfinite(sum(map(sum, scores))):
            scorer.tokens_computed = 0
            notes = {"checked_tokens": len(longest.tokens), "gap": gap, "rejected": rejected}
            if isinstance(scorer, Shared):
                notes |= {"kernels": scorer.kernels, "chunk_tokens": scorer.chunk}
            return scorer, notes
        rejected[name] = f"differs from plain by {gap:.2g} per token"
    return Plain(model), {"rejected": rejected}


def _paths(model: Any) -> Iterator[tuple[str, Callable[[], Scorer]]]:
    yield "tuned tree", lambda: Shared(model)
    yield "tree", lambda: Shared(model, tuned=False)
    yield "cache", lambda: Cached(model)


def _probes(longest: Candidate) -> tuple[list[Candidate], list[Candidate]]:
    """Sequences to compare, and others whose only job is to sit beside them in the tree."""
    tokens, length = longest.tokens, len(longest.tokens)

    def branch(at: int, first: int) -> Candidate:
        tail = np.append(first, tokens[::-1][:_CHECKED_TOKENS]).astype(np.int32)[: length - at]
        return Candidate(np.concatenate([tokens[:at], tail]), 1)

    # Each token is compared on its own, so that errors can't cancel.
    checked = [Candidate(tokens, n) for n in range(min(_CHECKED_TOKENS, length - 1), 0, -1)]
    # The tree is sorted, so token 0 puts a decoy before the real sequence, where it could leak.
    decoys = [branch(at, 0) for at in {length // 2, length - 2 * _CHECKED_TOKENS} if at > 0]
    return [*checked, branch(min(2 * _CHECKED_TOKENS, length - 1), int(tokens[0]))], decoys


def refuse_length_dependence(model: Any, length: int) -> None:
    """Some rotary embeddings change past a length, and then a prefix's states can't be shared."""
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and length > rope["original_max_position_embeddings"]:
        raise NotImplementedError("its position embedding depends on the prompt's length")
