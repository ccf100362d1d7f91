"""Run a task's own code so that it gives the same result in every process."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def seeded(key: object) -> Iterator[None]:
    """Seed Python's and numpy's global generators from `key`'s repr, and restore them after."""
    seed = zlib.crc32(repr(key).encode())
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def uncached() -> Iterator[None]:
    """`datasets` would otherwise reuse the result of a `map` that another process drew."""
    import datasets

    was_enabled = datasets.is_caching_enabled()
    datasets.disable_caching()
    try:
        yield
    finally:
        if was_enabled:
            datasets.enable_caching()
