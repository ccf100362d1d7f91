"""The prefix tree as flat arrays. No tensors here, so it reads and tests as plain Python.

Nodes are in depth-first order, one for each distinct token of the inputs. A node's depth is its
position in the prompt, and the depths alone say which earlier nodes are its ancestors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shotorder.prompt.prompt import Candidate, Tokens

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Tree:
    tokens: Tokens
    depths: Indices
    # One entry for each scored token, sorted by node: where it is read, and whose it is.
    read_nodes: Indices
    read_targets: Indices
    read_owners: Indices


@dataclass(frozen=True)
class Block:
    """Nodes that attend together. Their keys follow those of the first node's ancestors."""

    size: int
    ancestors: int
    key_depths: Indices
    visible: NDArray[np.bool_]
    # The keys that the next block descends from and that must move, and where the first goes.
    carried: Indices
    carried_to: int


def common_length(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    differing = np.flatnonzero(first[:length] != second[:length])
    return int(differing[0]) if len(differing) else length


def in_prefix_order(candidates: Sequence[Candidate]) -> list[int]:
    """Their indices, so that neighbours share as much as they can."""
    stems = {id(candidate.stem): candidate.stem for candidate in candidates}
    texts = {key: stem.tobytes() for key, stem in stems.items()}
    keys = [
        (texts[id(candidate.stem)], candidate.suffix[:-1].tobytes()) for candidate in candidates
    ]
    return sorted(range(len(candidates)), key=keys.__getitem__)


def build_tree(candidates: Sequence[Candidate]) -> Tree:
    path = np.zeros(max(candidate.length for candidate in candidates), np.int64)
    tokens, depths, nodes, targets, owners = [], [], [], [], []
    previous, size = candidates[0].suffix[:0], 0
    for owner in in_prefix_order(candidates):
        sequence, scored = candidates[owner].tokens[:-1], candidates[owner].scored
        shared, length = common_length(previous, sequence), len(sequence)
        tokens.append(sequence[shared:].copy())
        depths.append(np.arange(shared, length))
        path[shared:length] = np.arange(size, size + length - shared)
        nodes.append(path[length - scored : length].copy())
        targets.append(candidates[owner].suffix[-scored:].astype(np.int64))
        owners.append(np.full(scored, owner))
        previous, size = sequence, size + length - shared
    by_node = np.argsort(np.concatenate(nodes), kind="stable")
    reads = (np.concatenate(parts)[by_node] for parts in (nodes, targets, owners))
    return Tree(np.concatenate(tokens), np.concatenate(depths), *reads)


def block_of(depths: Indices, start: int, stop: int) -> Block:
    block_depths, ancestors = depths[start:stop], int(depths[start])
    key_depths = np.concatenate([np.arange(ancestors), block_depths])
    # One more row, for the node after the block: what it sees is what must be carried over.
    query_depths = np.append(block_depths, depths[stop] if stop < len(depths) else 0)[:, None]
    keys = np.arange(len(key_depths))
    queries = (ancestors + np.arange(len(query_depths)))[:, None]
    # A key's subtree ends at the first later node that is no deeper than it.
    has_left = np.logical_or.accumulate((queries > keys) & (query_depths <= key_depths))
    visible = (keys <= queries) & ~has_left
    path = np.flatnonzero(visible[-1])
    in_place = int(np.sum(path == np.arange(len(path))))
    return Block(len(block_depths), ancestors, key_depths, visible[:-1], path[in_place:], in_place)
