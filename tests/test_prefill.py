"""Local generation reuses the examples' prefix, and writes what it would have written anyway."""

import numpy as np
import pytest
import torch
from helpers import read_json, read_lines, shotorder, tiny_model
from test_engines import ARCHITECTURES

from shotorder.backends.interface import Reply
from shotorder.backends.local import runner, sampling
from shotorder.backends.local.prefill import BLOCK, Prefill, checked_prefill

WRITTEN = {
    "prompt": {"choices": None},
    "scoring": None,
    "examples": {"sets": 1, "shots": 15},
    "orders": "forward",
    "zero_shot": False,
    "items": {"count": 8},
    "generation": {"max_tokens": 4, "repairs": 0, "repeats": 2, "temperature": 1},
}


def test_the_examples_are_computed_twice_and_no_reply_changes(bench, monkeypatch):
    def counted():
        tokens = []

        def watch(module, inputs, _):
            if isinstance(module, torch.nn.Embedding):
                tokens.append(inputs[0].numel())

        out = bench.new_out()
        with torch.nn.modules.module.register_module_forward_hook(watch):
            shotorder("run", bench.study(**WRITTEN), "--out", out)
        replies = read_lines(out.with_name(f"{out.name}-private") / "replies.jsonl")
        return sum(tokens), [each["text"] for each in replies], out

    # Random weights write nothing readable, which would stop the run.
    monkeypatch.setattr(sampling, "_reply", lambda _, tokens, __: Reply("-".join(map(str, tokens))))
    tokens, replies, out = counted()
    monkeypatch.setattr(runner, "checked_prefill", lambda *_: (None, "off"))
    all_tokens, own_replies, _ = counted()
    assert replies == own_replies and len(set(replies)) > 8
    longest = read_json(out / "plan.json")["conditions"][0]["context_tokens"][1]
    # Its check computes the longest prompt twice more.
    assert tokens <= 4 * longest + 16 * 2 * BLOCK and all_tokens > 14 * longest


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
