"""The fast engines against `plain`, on tiny random-weight models of many architectures."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import SMALL, VOCABULARY, read_json, save_model, shotorder, tiny_model
from hypothesis import given
from hypothesis import strategies as st

from shotorder.backends.interface import SHARED_TOLERANCE, Candidate, score_all
from shotorder.backends.local import attention, kernels
from shotorder.backends.local.cached import Cached
from shotorder.backends.local.plain import Plain
from shotorder.backends.local.self_check import fastest_exact
from shotorder.backends.local.shared import Shared
from shotorder.errors import InputError

WINDOW = SMALL | {"sliding_window": 12}
NEOX = {key: value for key, value in SMALL.items() if key != "num_key_value_heads"}
GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4}
LINEAR_ATTENTION = {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16}
# Model type: settings, and the path that it must get.
ARCHITECTURES = {
    "llama": (SMALL, "tree"),
    "qwen2": (SMALL, "tree"),
    "qwen3": (SMALL | {"head_dim": 8}, "tree"),
    "gpt2": (GPT2, "tree"),
    "gpt_neox": (NEOX, "tree"),
    "mistral": (WINDOW, "tree"),
    "gemma2": (
        WINDOW | {"head_dim": 8, "attn_logit_softcapping": 0.2, "final_logit_softcapping": 2.0},
        "tree",
    ),
    "mixtral": (SMALL | {"num_local_experts": 4, "num_experts_per_tok": 2}, "tree"),
    "bloom": ({"hidden_size": 32, "n_layer": 2, "n_head": 4}, "cache"),
    "mamba": ({"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}, None),
    "lfm2": (SMALL | LINEAR_ATTENTION, None),
}


def largest_gap(scorer, model, candidates):
    pairs = zip(score_all(scorer, candidates), score_all(Plain(model), candidates), strict=True)
    return max(abs(a - b) for ours, theirs in pairs for a, b in zip(ours, theirs, strict=True))


def bush(seed=0, stem=40):
    """Candidates that branch off one long stem, with one to three scored tokens."""
    rng = np.random.default_rng(seed)
    trunk = rng.integers(VOCABULARY, size=stem)
    return [
        Candidate(np.append(trunk[:at], rng.integers(VOCABULARY, size=9)).astype("i4"), 1 + n % 3)
        for n, at in enumerate([stem, stem, stem, stem // 2, stem // 2, 3, 0])
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_architecture_matches_plain_and_lm_eval(bench, kind):
    settings, path = ARCHITECTURES[kind]
    model = {"id": str(save_model(bench.folder / kind, tiny_model(kind, **settings)))}
    small = {"model": model, "items": {"count": 2}, "examples": {"sets": 1}}
    fast = read_json(bench.run(**small) / "manifest.json")
    assert fast["largest_parity_gap"] <= SHARED_TOLERANCE
    engine = fast["engine"]
    if path:
        assert engine["path"] == path, engine["details"]
        assert engine["details"]["checked_tokens"] > 3 * WINDOW["sliding_window"]
    else:
        assert engine["path"] != "tree" and "tree" in engine["details"]["rejected"]
    assert (path == "tree") == bool(engine["details"].get("kernels"))
    plain = read_json(bench.run("--engine", "plain", **small) / "manifest.json")
    assert plain["largest_parity_gap"] <= 2e-5


@pytest.mark.parametrize(("kind", "lost"), [("mistral", 4), ("gemma2", 5)])
def test_a_lost_window_or_cap_is_caught_before_it_is_trusted(monkeypatch, kind, lost):
    model = tiny_model(kind, **ARCHITECTURES[kind][0])
    model.set_attn_implementation("eager")
    honest = attention.Stacks.attend

    def forgetful(self, *arguments):
        return honest(self, *(None if n == lost else each for n, each in enumerate(arguments)))

    monkeypatch.setattr(attention.Stacks, "attend", forgetful)
    scorer, notes = fastest_exact(model, bush()[0], SHARED_TOLERANCE)
    assert "differs from plain" in notes["rejected"]["tree"]
    assert largest_gap(scorer, model, bush()) <= SHARED_TOLERANCE


def test_a_wrong_tuning_falls_back_to_the_stock_tree(monkeypatch):
    def wrong(twin):
        twin.model.layers[0].mlp.act_fn.forward = torch.relu

    monkeypatch.setattr(kernels, "fuse_activations", wrong)
    scorer, notes = fastest_exact(tiny_model(), bush()[0], SHARED_TOLERANCE)
    assert (scorer.path, notes["kernels"], list(notes["rejected"])) == (
        "tree",
        None,
        ["tuned tree"],
    )


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("kind", ["qwen2", "gpt2"])
@pytest.mark.parametrize("winner", ["onednn", "default"])
def test_the_faster_kernel_is_taken_and_is_exact(monkeypatch, kind, winner):
    def clock(kernel, timed):
        return 1 if (kernel is kernels._onednn_linear) == (winner == "onednn") else 2

    monkeypatch.setattr(kernels, "_seconds", clock)
    model = tiny_model(kind, **ARCHITECTURES[kind][0])
    scorer = Shared(model)
    scorer.chunk = 16
    assert scorer.kernels == {"layers": winner, "head": winner}
    assert largest_gap(scorer, model, bush()) <= 2e-5


def with_another_signature(*_):
    raise TypeError("it takes other arguments")


@pytest.mark.parametrize(
    "operators",
    [
        {},
        {"_linear_pointwise": torch.ops.aten.relu},
        {"_linear_pointwise": with_another_signature},
        {"_linear_pointwise": lambda states, weight, *_: 2 * states @ weight.t()},
    ],
    ids=["absent", "another schema", "another signature", "another meaning"],
)
def test_a_torch_without_the_private_kernel_scores_the_same(monkeypatch, operators):
    def clock(kernel, timed, seconds=kernels._seconds):
        seconds(kernel, timed)
        return 1 if kernel is kernels._onednn_linear else 2

    monkeypatch.setattr(kernels, "_seconds", clock)
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    model = tiny_model()
    scorer, notes = fastest_exact(model, bush()[0], SHARED_TOLERANCE)
    assert scorer.path == "tree" and "onednn" not in (notes["kernels"] or {}).values()
    assert largest_gap(scorer, model, bush()) <= 2e-5


@pytest.fixture(scope="module")
def models():
    return [tiny_model(), tiny_model("mistral", **SMALL, sliding_window=3)]


# Three token values make long shared prefixes, repeats and prefixes of one another likely.
SEQUENCES = st.lists(
    st.tuples(st.lists(st.integers(0, 2), min_size=2, max_size=14), st.integers(1, 4)),
    min_size=1,
    max_size=12,
)


@given(SEQUENCES, st.integers(1, 40), st.integers(1, 12), st.integers(0, 1))
def test_any_tree_in_any_chunks_matches_plain(models, sequences, chunk, block, which):
    candidates = [Candidate(np.array(t, "i4"), min(n, len(t) - 1)) for t, n in sequences]
    scorer = Shared(models[which], tuned=bool(chunk % 2))
    scorer.chunk, scorer.block = chunk, block
    assert largest_gap(scorer, models[which], candidates) <= 2e-5
    assert largest_gap(Cached(models[which]), models[which], candidates) <= 2e-5
    prefixes = {tuple(tokens[:n]) for tokens, _ in sequences for n in range(1, len(tokens))}
    assert scorer.tokens_computed == len(prefixes)


def short_of_memory(scorer, fits):
    honest, calls = scorer._forward, []

    def forward(tree, stacks, start, stop, reads):
        calls.append(stop - start)
        if len(calls) > 1 and stop - start > fits:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return honest(tree, stacks, start, stop, reads)

    scorer._forward, scorer.chunk = forward, 64


def test_running_out_of_memory_halves_the_chunk_and_loses_nothing(models):
    scorer, candidates = Shared(models[0]), bush(1) + bush(2)
    short_of_memory(scorer, fits=20)
    assert sorted(index for index, _ in scorer.score(candidates)) == list(range(len(candidates)))
    assert scorer.chunk == 16 and largest_gap(scorer, models[0], candidates) <= 2e-5
    short_of_memory(scorer, fits=0)
    with pytest.raises(InputError, match="out of memory even for 16 tokens"):
        score_all(scorer, candidates)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bit_noise_is_measured_and_printed(bench, dtype):
    out = bench.new_out()
    shown = shotorder("run", bench.study(model={"dtype": dtype}), "--out", out, "-v").stdout
    noise = read_json(out / "manifest.json")["noise"]
    assert noise["records"] == 20 and noise["largest_gap"] > noise["mean_gap"] > 2e-5
    assert f"{dtype} noise, on 20 records" in shown and f"{noise['largest_gap']:.2g}" in shown
    shotorder("audit", "--out", out, "--rescore", 5)
