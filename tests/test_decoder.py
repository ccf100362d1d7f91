"""Many replies at once are those that the model writes one at a time."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import VOCABULARY, read_json, saved_replies, shotorder, tiny_model, tiny_tokenizer
from hypothesis import given
from hypothesis import strategies as st
from test_engines import ARCHITECTURES
from test_reuse import interrupt

from shotorder.backends.interface import Sampling
from shotorder.backends.local import decoder, drafts, kernels, prefixes, private, step
from shotorder.backends.local.drafts import Draft
from shotorder.backends.local.shared import Shared
from shotorder.backends.local.writers import OneAtATime, Together, fastest_writer
from shotorder.run.reply_log import ReplyLog

GREEDY = Sampling(12, 0, 0, list(range(0, VOCABULARY, 12)))


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer()


def forest(count=14, seed=0):
    """Prompts with one instruction, two sets of examples, a repeat, and two that share nothing."""
    rng = np.random.default_rng(seed)
    instruction, *sets = (rng.integers(2, VOCABULARY, size) for size in (30, 150, 70))
    tails = (rng.integers(2, VOCABULARY, rng.integers(1, 40)) for _ in range(count - 3))
    prompts = [np.concatenate([instruction, sets[n % 2], tail]) for n, tail in enumerate(tails)]
    return [x.astype(np.int32) for x in (*prompts, prompts[0], np.array([5]), sets[1][::-1])]


def written(writer, tokenizer, settings=GREEDY, prompts=None):
    prompts = prompts or forest()
    made = [Draft(x, replace(settings, seed=n), tokenizer) for n, x in enumerate(prompts)]
    assert sorted(writer.write(made)) == list(range(len(made)))
    return [draft.written for draft in made]


def by_transformers(model, settings=GREEDY):
    replies, options = [], {"do_sample": False}
    if settings.temperature:
        options = {"do_sample": True, "temperature": settings.temperature, "top_k": settings.top_k}
    for seed, prompt in enumerate(forest()):
        torch.manual_seed(seed)
        tokens = torch.tensor([prompt.tolist()])
        output = model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=settings.max_tokens,
            eos_token_id=settings.stop_tokens,
            **options,
        )
        replies.append(output[0, len(prompt) :].tolist())
    return replies


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_greedy_replies_are_those_of_transformers(kind, tokenizer):
    settings, path = ARCHITECTURES[kind]
    model = tiny_model(kind, **settings)
    if kind == "gemma2":
        model.set_attn_implementation("eager")
    expected = by_transformers(model)
    writer, notes = fastest_writer(model, forest()[0], "float32")
    assert (writer.path == "tree") == (path == "tree"), notes
    if path == "tree":
        writer.decoder.most_replies = 5
    assert written(writer, tokenizer) == written(OneAtATime(model), tokenizer) == expected
    assert len(set(map(tuple, expected))) > 1


@pytest.mark.parametrize("top_k", [0, 20])
def test_a_sampled_reply_depends_on_its_own_seed_alone(tokenizer, top_k):
    model, settings = tiny_model(), replace(GREEDY, temperature=0.7, top_k=top_k)
    expected, writer = by_transformers(model, settings), Together(model)
    assert expected[0] != expected[-3]
    for writer.decoder.most_replies in (1, 3, 100):
        assert written(writer, tokenizer, settings) == expected
    assert written(OneAtATime(model), tokenizer, settings) == expected


@pytest.mark.parametrize("temperature", [0, 1e-4])
def test_a_near_tie_goes_to_the_plain_pass(tokenizer, monkeypatch, temperature):
    model, settings = tiny_model(), replace(GREEDY, temperature=temperature)
    model.lm_head.weight.data[1::2] = model.lm_head.weight.data[::2] * (1 + 1e-5)
    expected, exact = written(OneAtATime(model), tokenizer, settings), Shared.logits

    def rounded(*arguments):
        logits = exact(*arguments)
        return logits + (torch.rand_like(logits) - 0.5) * 5e-4

    monkeypatch.setattr(Shared, "logits", rounded)
    assert written(Together(model), tokenizer, settings) == expected
    monkeypatch.setattr(drafts, "NEAR_TIE", 1e-9)
    assert written(Together(model), tokenizer, settings) != expected


def test_each_shared_prefix_is_computed_once_and_then_freed(tokenizer, monkeypatch):
    prompts, writer, made = forest(40)[:-3], Together(tiny_model()), []
    writer.decoder.most_replies = 4
    monkeypatch.setattr(
        decoder, "shared_prefixes", lambda x: made.append(prefixes.shared_prefixes(x)) or made[-1]
    )
    steps = sum(map(len, written(writer, tokenizer, prompts=prompts)))
    tails = sum(len(prompt) - 1 - (100 if n % 2 else 180) for n, prompt in enumerate(prompts))
    assert writer.decoder.tokens_computed == 30 + 150 + 70 + tails + steps
    assert not any(prefix.slots for chain in made[0].values() for prefix in chain)


@pytest.mark.parametrize("kind", ["llama", "mistral"])
@pytest.mark.parametrize("seed", range(8))
def test_no_limit_on_the_batch_changes_a_reply(tokenizer, kind, seed):
    """Small limits cut prompts across steps, and have replies reuse each other's slots."""
    model, rng = tiny_model(kind, **ARCHITECTURES[kind][0]), np.random.default_rng(seed)
    prompts, writer = forest(seed=seed), Together(model, tuned=bool(seed % 2))
    limits = writer.decoder
    limits.most_replies, limits.most_tokens, limits.most_slots = rng.integers(1, [20, 600, 900])
    limits.shared.chunk, limits.shared.block = rng.integers([5, 1], [200, 30]).tolist()
    expected = written(OneAtATime(model), tokenizer, prompts=prompts)
    assert written(writer, tokenizer, prompts=prompts) == expected


def test_the_slots_in_use_follow_the_batch_and_not_the_study(tokenizer, monkeypatch):
    """The larger study also has a far longer prompt, which must give no other reply more room."""
    writer, take, highest = Together(tiny_model()), step.Slots.take, []
    writer.decoder.most_tokens = 600
    monkeypatch.setattr(step.Slots, "take", lambda x: taken.append(take(x)) or taken[-1])
    longer = np.concatenate([forest()[0], forest()[1][-40:], forest()[1][-40:]])
    for prompts in (forest(40), [longer, *forest(400)]):
        taken = []
        written(writer, tokenizer, prompts=prompts)
        highest.append(max(taken))
    assert highest[0] > 600 and highest[1] < 1.2 * highest[0]


def test_onednn_gets_few_shapes_whatever_the_replies_lengths(tokenizer, monkeypatch):
    """It keeps a megabyte of code for each shape."""
    rows, product = set(), private.onednn_linear
    monkeypatch.setattr(kernels, "_CLEAR_WIN", np.inf)
    writer = Together(model := tiny_model())
    monkeypatch.setattr(private, "onednn_linear", lambda *x: rows.add(x[0].shape[1]) or product(*x))
    prompts = forest(200)
    replies = written(writer, tokenizer, prompts=prompts)
    assert replies[:5] == written(OneAtATime(model), tokenizer, prompts=prompts[:5])
    assert rows and all(count % (8 if count < 64 else 64) == 0 for count in rows)


@given(st.lists(st.lists(st.integers(0, 1), max_size=5), min_size=1, max_size=9))
def test_a_prefix_is_what_its_users_have_in_common(blocks):
    prompts = [np.repeat(np.array(x, np.int32), 50) for x in blocks]
    chains = prefixes.shared_prefixes(prompts)
    assert sorted(chains) == list(range(len(prompts)))
    for chain in chains.values():
        assert [x.start for x in chain] == [0, *(x.stop for x in chain)][:-1]
        for prefix in chain:
            users = [prompts[n][: prefix.stop].tolist() for n in chains if prefix in chains[n]]
            assert users == [users[0]] * prefix.users and len(users[0]) == prefix.stop


def test_a_stop_text_ends_a_reply_at_once(tokenizer):
    tokens = tokenizer.encode("\n\nbilling is it\n\nTicket: more", add_special_tokens=False)
    draft = Draft(np.array([5], np.int32), Sampling(99, 0, 0, [], ["\n\n"]), tokenizer)
    while not draft.has_ended:
        draft.add(tokens[len(draft.written)])
    assert (draft.reply().text, draft.reply().failure) == ("\n\nbilling is it", None)
    assert "Ticket" not in tokenizer.decode(draft.written)


def test_no_trigram_repeats_where_that_is_forbidden(tokenizer):
    settings, prompt = Sampling(60, 0, 0, [], repeatable=set()), np.array([7, 7, 7], np.int32)
    model = tiny_model()
    model.lm_head.weight.data[:] = 0
    model.lm_head.weight.data[7:10] = tiny_model().lm_head.weight.data[:3]
    (tokens,) = written(Together(model), tokenizer, settings, [prompt])
    trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    assert len(set(trigrams)) == len(trigrams)


def test_a_lost_window_is_caught_before_it_is_trusted(monkeypatch):
    honest = step.Step.attend
    monkeypatch.setattr(step.Step, "attend", lambda *x: honest(*x[:5], None, x[6]))
    model = tiny_model("mistral", **ARCHITECTURES["mistral"][0])
    writer, notes = fastest_writer(model, forest()[0], "float32")
    assert writer.path == "cache" and "differs from plain" in notes["rejected"]["tree"]


def test_a_16_bit_model_writes_one_reply_at_a_time():
    assert fastest_writer(tiny_model().bfloat16(), forest()[0], "bfloat16")[0].batch == 1


def test_running_out_of_memory_halves_the_batch_and_changes_no_reply(tokenizer, monkeypatch):
    model, settings = tiny_model(), replace(GREEDY, temperature=1)
    expected, exact, calls = written(Together(model), tokenizer, settings), Shared.logits, []

    def failing(*arguments):
        calls.append(None)
        if len(calls) in (6, 12):
            raise torch.OutOfMemoryError
        return exact(*arguments)

    monkeypatch.setattr(Shared, "logits", failing)
    assert written(writer := Together(model), tokenizer, settings) == expected
    assert writer.decoder.most_replies == 3


WRITTEN = {
    "prompt": {"choices": None},
    "scoring": None,
    "items": {"count": 8},
    "generation": {"max_tokens": 200, "repairs": 1, "match": "contains"},
    "model": {"id": "HuggingFaceTB/SmolLM2-135M-Instruct"},
}


def replies_of(out):
    return {(x["call"], x["item"], x["attempt"]): x["text"] for x in saved_replies(out)}


@pytest.mark.slow
def test_a_real_model_writes_alike_after_a_resume_on_ray_and_one_at_a_time(bench, monkeypatch):
    whole, study = bench.run(**WRITTEN), bench.study(**WRITTEN)
    assert read_json(whole / "manifest.json")["engine"]["details"]["writer"] == "tree"
    resumed, spread, single = (bench.new_out() for _ in range(3))
    with monkeypatch.context() as patched:
        interrupt(patched, ReplyLog, "save", 9)
        shotorder("run", study, "--out", resumed, code=130)
    assert 0 < len(replies_of(resumed)) < len(replies_of(whole))
    shotorder("run", "--resume", "--out", resumed)
    command = [sys.executable, "-m", "shotorder", "run", study, "--out", spread]
    subprocess.run([*command, "--ray", "local", "--workers", "2"], check=True)
    monkeypatch.setattr(Together, "__init__", None)
    shotorder("run", study, "--out", single)
    assert read_json(single / "manifest.json")["engine"]["details"]["writer"] == "cache"
    for out in (resumed, spread, single):
        assert replies_of(out) == replies_of(whole)
