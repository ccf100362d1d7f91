"""The report's table of remedies, and the gate for a run with no judge."""

import os
import random
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from helpers import HOSTED, ROOT, consistency_schema, read_json, shotorder, write_lines
from simulated import reference, results_of
from test_lists import by_content, documents_study, first_two, questions, shown

import shotorder as api
from shotorder.gate.limits import Limits
from shotorder.gate.schema import Settings
from shotorder.gate.study import check_study
from shotorder.plan.conditions import cross
from shotorder.plan.factors import ItemProfile
from shotorder.prompt.style import PromptStyle
from shotorder.stats.factor_effects import factor_effects
from shotorder.stats.order_remedies import order_remedies
from shotorder.store.formats import ItemLists
from shotorder.study.generation import Generation
from shotorder.study.schema import Data, Vary

TEN = ["forward", {"shuffle": 10}]


def remedies_of(bench, endpoint, answer, rows, design=TEN):
    endpoint.answer = answer
    out = bench.run(**documents_study(bench, rows, design, generation={"match": "text"}))
    analysis = read_json(out / "analysis.json")
    return analysis["order_remedies"], " ".join(analysis["findings"]["next"]), out


def blind_at_the_end(messages):
    """It misses the answer in the last two of seven places, and then names the first entry."""
    names, right = shown(messages), by_content(messages)
    return right if right in names[:5] else names[0]


def test_a_vote_that_clearly_beats_sorting_is_recommended(bench, endpoint):
    estimate, said, out = remedies_of(bench, endpoint, blind_at_the_end, questions([7] * 70))
    given, sorting, of_3, of_5 = map(
        estimate["remedies"].get, ["given", "sorted", "vote-3", "vote-5"]
    )
    assert given["metric"] == pytest.approx(5 / 7)
    assert sorting["metric"] == pytest.approx(5 / 7, abs=0.05)
    # Wrong answers seldom agree, so two right ones nearly always win.
    assert of_3["metric"] == pytest.approx(0.85, abs=0.05) and of_5["metric"] > 0.92
    assert sorting["flip_rate"] > of_3["flip_rate"] > of_5["flip_rate"]
    assert [x["calls"] for x in (given, sorting, of_3, of_5)] == [1, 1, 3, 5]
    assert estimate["recommended"] == "vote-5" and "--vote 5" in said
    shotorder("report", out, "--export")
    assert len((out / "export" / "remedies.csv").read_text().splitlines()) == 5


def test_sorting_is_not_recommended_where_it_loses_the_retrievers_ranking(bench, endpoint):
    rows = [row | {"answer": row["documents"][0]} for row in questions([7] * 30)]
    estimate, _, _ = remedies_of(bench, endpoint, lambda x: f"It is {shown(x)[0]}.", rows)
    assert estimate["remedies"]["given"]["metric"] == 1
    assert estimate["remedies"]["sorted"]["metric"] == pytest.approx(1 / 7, abs=0.06)
    assert estimate["recommended"] is None


def test_a_short_list_is_sorted_into_its_given_order_as_often_as_chance_has_it(bench, endpoint):
    rows = [row | {"answer": row["documents"][0]} for row in questions([2, 3] * 100)]
    design = ["forward", {"shuffle": 2}]
    estimate, _, _ = remedies_of(bench, endpoint, lambda x: f"It is {shown(x)[0]}.", rows, design)
    assert estimate["remedies"]["sorted"]["metric"] == pytest.approx((1 / 2 + 1 / 3) / 2, abs=0.04)


def test_no_remedy_is_recommended_where_nothing_flips(bench, endpoint):
    estimate, said, _ = remedies_of(bench, endpoint, by_content, questions([4] * 8), "cyclic")
    assert estimate["recommended"] is None and "--vote" not in said
    assert {x["flip_rate"] for x in estimate["remedies"].values() if x.get("votes", 1) == 1} == {0}


@cache
def hosted_plan(shuffles, items):
    base, changes = reference()[0], {"generation": Generation(), "probes": [], "data": Data()}
    changes |= {"model": base.study.model.model_copy(update={"hosted": True})}
    changes |= {"vary": Vary(order={"documents": ["forward", {"shuffle": shuffles}]})}
    study = base.study.model_copy(update=changes)
    profile = ItemProfile(lengths={"documents_order": {0: 10}})
    conditions = [x for x, _ in cross(study, profile, [], PromptStyle())]
    changes = {"study": study, "conditions": conditions, "contrasts": [], "choices": None}
    changes |= {"lists": {"documents_order": ItemLists(lengths=[10] * items)}}
    return base.model_copy(update=changes | {"factors": ["shots", "documents_order"]})


def noisy_results(rng, answers, gold, noise=0.02):
    """`answers` is (order, item), of four choices. The first order is asked twice."""
    plan, answers = hosted_plan(len(answers) - 1, len(gold)), np.vstack([answers, answers[:1]])
    answers = (
        answers + (rng.random(answers.shape) < noise) * rng.integers(1, 4, answers.shape)
    ) % 4
    results = results_of(plan, answers[:-1], gold)
    table = replace(results.table, identical=answers[[0, -1]].T)
    return replace(results, table=table, baseline="forward")


def recommended_votes(runs=300):
    """A sensitive item is a coin between two answers, so a vote changes nothing on average."""
    rng, votes = np.random.default_rng(0), 0
    for _ in range(runs):
        gold = rng.integers(4, size=100)
        coins = rng.integers(2, size=(7, 100)) * (np.arange(100) < 40)
        results = noisy_results(rng, gold + coins + (np.arange(100) >= 85), gold, noise=0)
        estimate = order_remedies(results, factor_effects(results, rng))
        assert estimate.is_needed and "vote-5" in estimate.remedies
        votes += str(estimate.recommended).startswith("vote")
    return votes / runs


def passes(flip_rate, runs=300):
    """A sensitive item flips in half of its pairs of orders."""
    rng, passed = np.random.default_rng(0), 0
    for _ in range(runs):
        gold, is_sensitive = rng.integers(4, size=300), rng.random(300) < 2 * flip_rate
        results = noisy_results(rng, gold + rng.integers(2, size=(4, 300)) * is_sensitive, gold)
        passed += check_study(results, None, Limits(), Settings(), 0).passed
    return passed / runs


def false_failures(runs=200):
    rng, failed = np.random.default_rng(0), 0
    for _ in range(runs):
        gold = rng.integers(4, size=300)
        answers = gold + rng.integers(2, size=(4, 300)) * (rng.random(300) < 0.2)
        after, before = (noisy_results(rng, answers, gold) for _ in range(2))
        failed += check_study(after, before, Limits(), Settings(), 0).decision == "FAIL"
    return failed / runs


@pytest.mark.slow
def test_a_vote_that_does_nothing_is_seldom_recommended():
    assert recommended_votes() <= 0.06


@pytest.mark.slow
def test_the_gate_passes_a_steady_model_and_not_one_at_twice_the_limit():
    assert passes(0) >= 0.9
    assert passes(0.1) <= 0.05
    assert false_failures() <= 0.05


def gated(bench, endpoint, count=100, sensitive=(), wrong=(), failing=(), noise=0, **changes):
    rng = random.Random(0)

    def answer(messages):
        number = int(re.findall(r"number (\d+)", messages[-1]["content"])[0])
        if number in failing and not shown(messages)[0].endswith("x0"):
            return ""
        if number in wrong or rng.random() < noise:
            return "Nobody"
        return shown(messages)[0] if number in sensitive else by_content(messages)

    endpoint.answer = answer
    changes = {"generation": {"match": "text", "repairs": 0}} | changes
    study = documents_study(bench, questions([3] * count), "cyclic", **changes)
    return bench.run("--concurrency", 1, **study)


def verdict(run, *flags):
    result, report = shotorder("check", run, *flags, code=None), read_json(run / "consistency.json")
    consistency_schema().validate(report)
    assert result.stdout.startswith(report["decision"]) and result.exit_code == (
        not report["passed"]
    )
    return report["decision"], report["checks"]


def test_flips_clearly_under_clearly_over_and_in_between(bench, endpoint):
    assert verdict(gated(bench, endpoint), "--limit", "flips=5%")[0] == "PASS"
    run = gated(bench, endpoint, sensitive=range(20))
    decision, (check,) = verdict(run)
    assert (decision, check["value"], sorted(check["item_ids"])) == ("FAIL", 0.2, [*range(20)])
    assert verdict(run, "--limit", "flips=30%")[0] == "PASS"
    decision, (check,) = verdict(run, "--limit", "flips=17%")
    least = (1.645 * 0.4 / 0.03) ** 2
    assert decision == "INCONCLUSIVE" and least < check["items_needed"] < 2 * least


def test_a_few_steady_items_prove_nothing(bench, endpoint):
    decision, (check,) = verdict(gated(bench, endpoint, count=25))
    assert (decision, check["value"]) == ("INCONCLUSIVE", 0)
    assert verdict(gated(bench, endpoint, count=check["items_needed"]))[0] == "PASS"
    assert verdict(gated(bench, endpoint, count=check["items_needed"] - 5))[0] == "INCONCLUSIVE"


def test_noise_is_taken_out_and_fails_nothing_where_it_is_unknown(bench, endpoint):
    decision, (check,) = verdict(gated(bench, endpoint, 200, noise=0.1), "--limit", "flips=10%")
    assert decision == "PASS" and abs(check["value"]) < 0.05
    unknown = gated(
        bench, endpoint, noise=0.2, generation={"match": "text", "noise_control": False}
    )
    assert verdict(unknown)[0] == "INCONCLUSIVE"


def test_a_model_cannot_pass_by_failing_in_other_orders(bench, endpoint):
    assert verdict(gated(bench, endpoint, failing=range(85, 100)))[0] == "INCONCLUSIVE"


def test_a_baseline_fails_a_fall_or_a_rise_and_names_the_inputs(bench, endpoint):
    before = gated(bench, endpoint, sensitive=range(20))
    assert verdict(gated(bench, endpoint, sensitive=range(20)), "--baseline", before)[0] == "PASS"
    assert verdict(gated(bench, endpoint), "--baseline", before)[0] == "PASS"
    for changes, name in (
        ({"wrong": range(90, 100)}, "error"),
        ({"sensitive": [*range(20), *range(90, 100)]}, "gap"),
    ):
        after = gated(bench, endpoint, **{"sensitive": range(20)} | changes)
        decision, checks = verdict(after, "--baseline", before)
        failed = next(x for x in checks if x["decision"] == "FAIL")
        assert (decision, failed["name"], sorted(failed["item_ids"])) == (
            "FAIL",
            name,
            [*range(90, 100)],
        )
        allowed = ["--limit", "error=20%", "--limit", "gap=20%"]
        assert verdict(after, "--baseline", before, *allowed)[0] == "PASS"


def test_run_check_raises_unless_it_passes(bench, endpoint):
    steady = api.read_run(gated(bench, endpoint))
    flipping = api.read_run(gated(bench, endpoint, sensitive=range(20), gate={"flips": "30%"}))
    assert steady.check(flips=0.05)["decision"] == flipping.check()["decision"] == "PASS"
    for attempt in (lambda: flipping.check("flips=5%"), lambda: flipping.check(baseline=steady)):
        with pytest.raises(api.CheckError, match="FAIL"):
            attempt()
    with pytest.raises(api.InputError, match="judge"):
        steady.check(alpha=0.5)


def test_a_judges_flips_are_checked_beside_its_other_checks(judge, endpoint):
    endpoint.answer = lambda messages: str(1 + sum(map(ord, messages[-1]["content"][:900])) % 5)
    run = judge.run(model=HOSTED, items={"count": 12})
    flags = ["--min-items", 12]
    assert "flips" not in [x["name"] for x in verdict(run, *flags)[1]]
    (check,) = (x for x in verdict(run, *flags, "--limit", "flips=1%")[1] if x["name"] == "flips")
    assert check["source"] == "order" and check["limit"] == 0.01


def test_the_manuals_application_fails_its_test_without_the_remedy(bench, endpoint):
    page = "".join((ROOT / "docs" / "guides" / x).read_text() for x in ("fixing.md", "ci.md"))
    app, test = re.findall(r"(?s)```python\n(.+?)```", page)
    assert len(app.splitlines()) < 20
    rows = [row | {"answers": [row["answer"]]} for row in questions([4] * 80)]
    endpoint.answer = first_two
    run = bench.run(**documents_study(bench, rows[:4], "reverse"))
    for flags, code in (([], 1), (["--vote", 3], 0)):
        folder = bench.folder / f"app{code}"
        shotorder("export", run, "--out", folder / "prompt", *flags)
        (folder / "app.py").write_text(app)
        (folder / "test_app.py").write_text(test)
        write_lines(folder / "questions.jsonl", rows)
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", f"--basetemp={folder / 'tmp'}"],
            cwd=folder,
            env=os.environ | {"OPENAI_BASE_URL": endpoint.address, "OPENAI_API_KEY": "none"},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, "FAIL: " in done.stdout) == (code, bool(code)), done.stdout


def test_a_model_that_is_never_right_does_not_pass_by_contains(bench, endpoint):
    rows = [row | {"answer": "never said"} for row in questions([4] * 80)]
    endpoint.answer = first_two
    run = bench.run(
        **documents_study(bench, rows, "reverse") | {"generation": {"match": "contains"}}
    )
    shotorder("check", run, code=1)
    assert read_json(run / "consistency.json")["decision"] == "INCONCLUSIVE"
    with pytest.raises(api.InputError):
        api.read_run(run).check(limit=0.05)
