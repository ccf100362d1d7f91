"""`examples.select: nearest`."""

import json
import re

import numpy as np
import pytest
from helpers import HELPFUL, HOSTED, prompts_of, read_json, reseal, shotorder, tickets, write_lines

import shotorder as api
from shotorder.backends import embedding
from shotorder.plan.retrieval import Index

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
NEAREST = {"sets": None, "shots": 3, "select": "nearest"}


def rows_of(*texts, start=0):
    return [{"id": n, "ticket": text, "team": "billing"} for n, text in enumerate(texts, start)]


def test_the_most_similar_comes_first_and_nothing_leaks(bench):
    pool = rows_of(
        "cat",
        "red fox den",
        "red fox",
        "Red  fox",
        "red hen",
        "RED FOX DEN door",
        "cow",
        "red fox den mat",
    )
    pool[-1]["customer"] = "ann"
    write_lines(bench.folder / "pool.jsonl", pool[::-1])
    items = rows_of("red fox den door", "owl", start=100)
    write_lines(bench.folder / "items.jsonl", [row | {"customer": "ann"} for row in items])
    plan = bench.plan(examples=NEAREST, items=None, data={"group": "customer"})
    # 3 repeats 2, 5 is an item's text, and 7 is in an item's group. Ties go to the lower id.
    # The owl shares only the template's words, and BM25 then favours short texts.
    assert plan["retrieved"] == {"100": [1, 2, 4], "101": [0, 6, 2]}
    by_order = {x.get("order"): x.get("item_examples") for x in plan["conditions"]}
    assert list(by_order) == [None, "forward", "reverse", "shuffle-1", "shuffle-2"]
    assert (by_order["forward"]["100"], by_order["reverse"]["100"]) == ([1, 2, 4], [4, 2, 1])


def test_retrieved_examples_are_verified_confirmed_searched_and_exported(bench):
    orders = ["forward", "reverse", {"move": "{{0}}", "to": [2]}]
    study = {"examples": NEAREST | {"shots": [2, 3]}, "orders": orders}
    out = bench.run(**study)
    assert read_json(out / "manifest.json")["verification"]["finished_prompts"] == []
    plan = read_json(out / "plan.json")
    for item, (first, second, third) in plan["retrieved"].items():
        assert plan["conditions"][-1]["item_examples"][item] == [second, first, third]
    shotorder("confirm", out, "--choose", "A_3shot_reverse")
    shotorder("audit", out)
    searched = bench.search("--budget", "100%", **study)
    shotorder("export", searched, "--choose", "A_3shot_at-2", "--out", bench.folder / "prompt")
    prompt, prompts = api.load_prompt(bench.folder / "prompt"), prompts_of(out)
    for row in (row for row in tickets("items") if int(row["id"]) in plan["items"]):
        assert prompt.render(row) == prompts["A_3shot_at-2", int(row["id"])]
    known = tickets("pool")[5]["ticket"]
    assert re.findall("Ticket: (.+)", prompt.render({"ticket": f"{known} Thanks."}))[1] == known
    assert prompt.render({"ticket": known}).count(known) == 1


def test_the_advice_says_where_the_most_similar_example_goes(bench, endpoint):
    teams = ["billing", "shipping", "account"]
    for name, end in (("pool", "then"), ("items", "now")):
        rows = [{"id": n, "ticket": f"Case c{n} {end}", "team": teams[n % 3]} for n in range(30)]
        write_lines(bench.folder / f"{name}.jsonl", rows)
    endpoint.answer = lambda x: ["billing", *re.findall(r"Team: (\w+)", x[-1]["content"])][-1]
    out = bench.run(model=HOSTED, examples=NEAREST, items=None, scoring=None, zero_shot=False)
    analysis = read_json(out / "analysis.json")
    assert analysis["conditions"]["A_reverse"]["accuracy"] == 1
    assert analysis["findings"]["advice"][0].endswith("of the examples last.")


def test_a_judge_retrieves_graded_examples(judge, endpoint):
    out = judge.run(model=HOSTED, judge={"criteria": [HELPFUL]}, examples=NEAREST)
    assert [len(ids) for ids in read_json(out / "plan.json")["retrieved"].values()] == [3] * 3
    shotorder("check", out, "--min-items", 3, code=1)


def test_frozen_ids_are_kept_only_within_rounding():
    vectors = {"query": [1, 0], "a": [0.9, 0], "b": [0.9 - 1e-6, 0], "c": [0.8, 0]}
    index = Index(["a", "b", "c"], lambda texts: np.array([vectors[text] for text in texts]))
    assert index.nearest("query", 2) == [0, 1]
    assert index.nearest("query", 2, frozen=[1, 0]) == [1, 0]
    assert index.nearest("query", 2, frozen=[0, 2]) == [0, 1]


def test_a_forged_retrieval_fails_the_audit(bench):
    out = bench.run(examples=NEAREST)
    plan = read_json(out / "plan.json")
    next(iter(plan["retrieved"].values())).reverse()
    (out / "plan.json").write_text(json.dumps(plan))
    reseal(out)
    assert "retrieved" in shotorder("audit", out, code=1).stdout


@pytest.mark.slow
def test_an_embedding_model_is_pinned_and_finds_paraphrases(bench, monkeypatch):
    pool = rows_of("The weather is cold.", "My parcel never arrived.", "I forgot my password.")
    write_lines(bench.folder / "pool.jsonl", pool)
    write_lines(
        bench.folder / "items.jsonl", rows_of("Where's that package?", "Can't log in", start=9)
    )
    examples = NEAREST | {"shots": 2, "retriever": MINILM}
    out = bench.run(examples=examples, items=None)
    plan = read_json(out / "plan.json")
    assert {item: ids[0] for item, ids in plan["retrieved"].items()} == {"9": 1, "10": 2}
    pins = plan["study"]["examples"]["retriever"]
    assert len(pins["revision"]) == 40
    assert {"model.safetensors", "1_Pooling/config.json"} <= pins["sha256"].keys()
    shotorder("export", out, "--choose", "A_forward", "--out", bench.folder / "prompt")
    text = api.load_prompt(bench.folder / "prompt").render({"ticket": "Delivery is late"})
    assert text.startswith("Ticket: My parcel")
    # Another machine's rounding passes the audit.
    pooled, rng = embedding._Embedder._pooled, np.random.default_rng(0)
    monkeypatch.setattr(
        embedding._Embedder, "_pooled", lambda *x: pooled(*x) * rng.normal(1, 1e-6, 384)
    )
    shotorder("audit", out)


@pytest.mark.parametrize(
    ("examples", "expected"),
    [
        (NEAREST | {"sets": 2}, "one set"),
        (NEAREST | {"shots": 500}, "the study needs 500"),
        ({"retriever": "bm25"}, "needs examples.select: nearest"),
        (NEAREST | {"retriever": "./absent"}, "not a folder"),
    ],
)
def test_bad_retrieval_is_refused(bench, examples, expected):
    assert expected in bench.refusal(examples=examples)
