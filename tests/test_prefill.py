"""Where a model writes one reply at a time, it reuses the examples' prefix."""

import numpy as np
import pytest
import torch
from helpers import tiny_model
from test_engines import ARCHITECTURES

from shotorder.backends.local.prefill import Prefill, checked_prefill


def test_a_cache_does_not_depend_on_earlier_prompts():
    rng, model = np.random.default_rng(0), tiny_model()
    prompts = [rng.integers(2, 600, 300, np.int32)]
    for _ in range(20):
        kept = prompts[rng.integers(len(prompts))][: rng.integers(400)]
        prompts.append(np.concatenate([kept, rng.integers(2, 600, rng.integers(70, 99), np.int32)]))
    prefill = Prefill(model)
    for prompt in prompts:
        reused, fresh = (x.cache_of(prompt).layers[-1] for x in (prefill, Prefill(model)))
        assert torch.equal(reused.keys, fresh.keys) and torch.equal(reused.values, fresh.values)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "mistral", "gemma2", "bloom"])
def test_it_holds_for_common_architectures(kind):
    model = tiny_model(kind, **ARCHITECTURES[kind][0])
    assert checked_prefill(model, np.arange(2, 200, dtype=np.int32), 5e-4)[0]


def test_a_cache_that_changes_the_next_token_is_not_used(monkeypatch):
    extended = Prefill._extended
    monkeypatch.setattr(Prefill, "_extended", lambda x, cache, own: extended(x, cache, own[::-1]))
    found, why_not = checked_prefill(tiny_model(), np.arange(2, 200, dtype=np.int32), 5e-4)
    assert found is None and "differs by" in why_not
