"""The noise control: a flip is blamed on order only beyond what identical prompts do."""

import random
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from helpers import (
    HOSTED,
    TEAMS,
    read_json,
    read_lines,
    saved_replies,
    shotorder,
    tickets,
    write_lines,
)
from simulated import reference, results_of

from shotorder.plan.conditions import contrasts, cross
from shotorder.plan.factors import ExampleSet, ItemProfile
from shotorder.prompt.style import PromptStyle
from shotorder.report.study_finding import findings
from shotorder.stats.analyse import LeftOut, analyse
from shotorder.stats.factors import flip_shares
from shotorder.stats.noise import noise_p
from shotorder.store.table import Units
from shotorder.study.generation import Generation
from shotorder.study.schema import Vary

WRITTEN = {"model": HOSTED, "scoring": None}


def test_the_check_value():
    answers = np.array([list(map(ord, x)) for x in ("aabb", "aaab", "aaaa", "abaa", "aabc")]).T
    rng = np.random.default_rng(0)
    assert noise_p(answers[:2].T, answers[2:], None, rng) == pytest.approx(0.1389, abs=5e-5)
    assert flip_shares([answers[[0, 2, 3], None]]).mean() == pytest.approx(0.4667, abs=5e-5)
    distances = np.array([1 - np.eye(3)] * 5)
    permuted = noise_p(answers[:2].T - 97, answers[2:] - 97, distances, rng)
    assert permuted == pytest.approx(0.1389, abs=0.015)


def test_a_hosted_run_asks_its_baseline_twice(bench, endpoint):
    endpoint.answer = lambda _: "billing"
    out = bench.run(**WRITTEN)
    asked = {x["condition"]: len(x["answers"]) for x in read_lines(out / "records.jsonl")}
    assert asked == {"zero": 1, "A_forward": 2, "A_reverse": 1, "B_forward": 1, "B_reverse": 1}
    assert len(endpoint.requests) == 6 * 4
    summary = read_json(out / "summary.json")["conditions"]["A_forward"]
    assert (summary["n"], summary["predicted"]) == (4, [4, 0, 0])
    bench.run(**WRITTEN, generation={"noise_control": False})
    assert len(endpoint.requests) == 6 * 4 + 5 * 4


@pytest.mark.parametrize("sensitive", [0, 25])
def test_only_flips_beyond_noise_are_blamed_on_order(bench, endpoint, sensitive):
    rows = [{"id": 100 + n, "ticket": f"Case {n}.", "team": TEAMS[n % 3]} for n in range(100)]
    write_lines(bench.folder / "items.jsonl", rows)
    rng, first = random.Random(1), {}

    def answer(messages):
        text = messages[-1]["content"]
        n = int(text.rpartition("Case ")[2].split(".")[0])
        shown = sorted(
            (text.index(x["ticket"]), x["id"]) for x in tickets("pool") if x["ticket"] in text
        )
        is_first = first.setdefault(frozenset(x for _, x in shown), shown[:1]) == shown[:1]
        # Half of the sensitive items gain from an order and half lose, so accuracy stays.
        is_moved = n < sensitive and is_first == bool(n % 2)
        return TEAMS[(n + (is_moved or rng.random() < 0.04)) % 3]

    endpoint.answer = answer
    out = bench.run("--concurrency", 1, **WRITTEN, items={"count": 100, "reserve": 0})
    analysis = read_json(out / "analysis.json")
    assert analysis["order_effect"]["flipping_items"] > 8
    assert (analysis["factor_effects"]["order"]["noise_p"] < 0.025) == bool(sensitive)
    assert ("Order matters" in analysis["findings"]["real"][0]) == bool(sensitive)


@cache
def hosted_plan(option_order):
    base = reference()[0]
    changes = {"orders": [4], "zero_shot": False, "generation": Generation(), "probes": []}
    changes |= {"model": base.study.model.model_copy(update={"hosted": True})}
    changes |= {"vary": Vary(option_order=option_order) if option_order else None}
    changes |= {"prompt": base.study.prompt.model_copy(update={"choices": list("wxyz")})}
    study = base.study.model_copy(update=changes)
    sets = [ExampleSet(name, [f"{name}{n}" for n in range(4)]) for name in "AB"]
    conditions = [x for x, _ in cross(study, ItemProfile((4,)), sets, PromptStyle())]
    changes = {"study": study, "conditions": conditions, "contrasts": contrasts(conditions)}
    factors = [*base.factors, *(["option_order"] if option_order else [])]
    return base.model_copy(update=changes | {"choices": None, "factors": factors})


def blame_rate(items, noise, sensitive, option_order=None, runs=500):
    """How often any of the finding's statements says that an order changed answers."""
    rng, plan, blamed = np.random.default_rng(0), hosted_plan(option_order), 0
    for _ in range(runs):
        gold = rng.integers(4, size=items)
        usual = np.where(rng.random(items) < 0.8, gold, rng.integers(4, size=items))
        answers = np.tile(usual, (len(plan.conditions), 1))
        # A sensitive item has one of two answers under each prompt.
        answers[:, :sensitive] += rng.integers(2, size=(len(answers), sensitive))
        answers = np.vstack([answers, answers[:1]])
        answers = (
            answers + (rng.random(answers.shape) < noise) * rng.integers(1, 4, answers.shape)
        ) % 4
        results = results_of(plan, answers[:-1], gold)
        table = replace(results.table, identical=answers[[0, -1]].T)
        results = replace(results, table=table, baseline=plan.conditions[0].name)
        analysis = analyse(results, "", LeftOut([], []), [])
        said = findings(results, reference()[1], analysis)
        lines = [*said.real, *said.also]
        blamed += any(re.search("order of the .* changes (accuracy|the answers)", x) for x in lines)
    return blamed / runs


@pytest.mark.slow
@pytest.mark.parametrize(("items", "noise"), [(200, 0.02), (100, 0.1)])
def test_noise_is_seldom_blamed_on_order(items, noise):
    assert blame_rate(items, noise, sensitive=0) <= 0.06


@pytest.mark.slow
def test_a_tenth_of_the_items_being_sensitive_is_found():
    assert blame_rate(200, 0.02, sensitive=20) >= 0.8


def test_the_repeat_is_no_further_rater_of_a_judge(judge, endpoint, gate):
    """It would make a judge that changes with the order look steadier."""
    endpoint.answer = lambda messages: str(1 + sum(map(ord, messages[-1]["content"][:900])) % 5)
    alphas = []
    for control in (None, False):
        out = judge.run(model=HOSTED, items={"count": 12}, generation={"noise_control": control})
        shotorder("check", out, "--min-items", 12, code=None)
        report = read_json(out / "consistency.json")
        alphas += [x["value"] for x in report["checks"] if x["name"] == "reliability"]
        assert len(saved_replies(out)) == 12 * (5 if control is False else 6)
    assert alphas[0] == alphas[1] is not None


def test_equal_texts_that_flip_together_are_one_piece_of_evidence():
    identical, others = np.zeros((10, 2), int), np.ones((1, 10), int)
    as_one = noise_p(identical, others, None, np.random.default_rng(0), Units(np.zeros(10, int)))
    assert as_one == pytest.approx(1 / 3, abs=0.02)
    assert noise_p(identical, others, None, np.random.default_rng(0)) == pytest.approx(3**-10)
