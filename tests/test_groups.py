"""Equal texts and rows that share `data.group` stay together, and count as one unit."""

import hashlib
from collections import Counter

import numpy as np
import pytest
from helpers import HOSTED, ROOT, TEAMS, read_json, shotorder, tickets, write_lines
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from test_misreadings import case  # noqa: F401
from test_search_claims import LOG

import shotorder as api
from shotorder.choose.outcome import CHOSEN, outcome_of
from shotorder.choose.standings import Standings
from shotorder.data.files import Access
from shotorder.data.golds import read_rows
from shotorder.plan.items import Sides
from shotorder.run.opening import open_study
from shotorder.stats.agreement import krippendorff_alpha, mean_over_items
from shotorder.store.formats import Confirmation
from shotorder.store.table import Units
from shotorder.study.schema import Items


def coin(messages):
    return ["no", "yes"][hashlib.md5(str(messages).encode()).digest()[0] % 2]


@pytest.fixture
def repeated(case, endpoint):  # noqa: F811
    """12 texts, 20 times each, and a coin for a model."""
    repeated = case("repeated-items")
    endpoint.answer = coin
    return repeated


@pytest.mark.figures
def test_repeating_each_text_changes_no_test(repeated):
    design = {"examples": {"sets": 2}, "orders": 2}
    repeated.run(**design)
    many, cautions = read_json(repeated.out / "analysis.json"), api.read_run(repeated.out).cautions
    assert len(cautions) == 1 and cautions[0] in (repeated.out / "report.html").read_text()
    data = repeated.folder / "data.csv"
    data.write_text("".join(dict.fromkeys(data.read_text().splitlines(keepends=True))))
    repeated.run(**design)
    once = read_json(repeated.out / "analysis.json")
    assert (many["items"], once["items"]) == (240, 12)
    assert many["order_effect"]["p"] == once["order_effect"]["p"]
    assert many["examples_effect"]["p"] == pytest.approx(once["examples_effect"]["p"])
    for ours, theirs in zip(many["contrasts"], once["contrasts"], strict=True):
        assert ours["p"] == pytest.approx(theirs["p"])
        assert ours["exact_interval"] == pytest.approx(theirs["exact_interval"])
    for name, figures in many["conditions"].items():
        assert figures["interval"] == pytest.approx(once["conditions"][name]["interval"])


def test_a_search_holds_out_whole_texts(repeated):
    out = repeated.folder / "search"
    shotorder("search", repeated.study, "--out", out)
    shotorder("audit", out)
    plan, outcome = read_json(out / "plan.json"), read_json(out / "analysis.json")["search"]
    assert len(plan["reserved"]) == 80
    assert {x % 12 for x in plan["items"]}.isdisjoint(x % 12 for x in plan["reserved"])
    # Four texts can't show a gain.
    assert outcome["over_first"]["p"] >= binomtest(4, 4).pvalue


def patients(bench, count=90):
    rows = [
        {"id": n, "ticket": f"Note {n}", "team": TEAMS[n % 3], "patient": f"P{n // 5}"}
        for n in range(count)
    ]
    write_lines(bench.folder / "notes.jsonl", rows)
    return {"pool": "notes.jsonl", "items": "notes.jsonl", "group": "patient"}


@pytest.mark.parametrize("items", [{"count": 13, "reserve": 11}, {"count": None, "reserve": 12}])
def test_a_group_is_on_one_side_of_every_split(bench, items):
    out = bench.run("--verify", "none", data=patients(bench), items=items)
    plan = read_json(out / "plan.json")
    examples = [x for condition in plan["conditions"] for x in condition["examples"]]
    sides = [{x // 5 for x in side} for side in (plan["items"], plan["reserved"], examples)]
    assert all(sides) and len(set.union(*sides)) == sum(map(len, sides))
    assert len(set(plan["item_groups"])) == len(sides[0])
    assert items["count"] in (None, len(plan["items"]))
    assert '"P1' not in (out / "plan.json").read_text()


def test_no_example_is_from_an_items_group(bench):
    pool = [row | {"who": n % 2} for n, row in enumerate(tickets("pool"))]
    write_lines(bench.folder / "pool.jsonl", pool)
    items = [row | {"who": 0 if n else ""} for n, row in enumerate(tickets("items")[:12])]
    write_lines(bench.folder / "items.jsonl", items)
    design = {"data": {"group": "who"}, "items": {"count": 12, "reserve": 0}}
    plan = bench.plan(**design, examples={"sets": 1, "select": "random"})
    assert set(plan["conditions"][1]["examples"]) <= {int(row["id"]) for row in pool[1::2]}
    assert sorted(Counter(plan["item_groups"]).values()) == [1, 11]
    assert "leak" in bench.refusal(
        **design, examples={"sets": {"A": [pool[0]["id"]]}, "shots": None}
    )


@given(st.lists(st.tuples(st.integers(0, 4), st.floats(0, 1)), min_size=1, max_size=30))
def test_units_keep_the_mean(pairs):
    groups, values = map(np.array, zip(*pairs, strict=True))
    for by_unit in (Units(groups).changes(values), Units(groups).levels(values)):
        assert len(by_unit) == len(set(groups))
        assert by_unit.mean() == pytest.approx(values.mean(), abs=1e-8)


def test_the_gates_intervals_count_a_group_once():
    grades = np.random.default_rng(0).integers(1, 6, (3, 15)).astype(float)
    copies, units = np.repeat(grades, 8, 1), Units(np.repeat(np.arange(15), 8))
    once, grouped = mean_over_items(grades[0]), mean_over_items(copies[0], units)
    assert (grouped.low, grouped.high) == pytest.approx((once.low, once.high))
    once, grouped = krippendorff_alpha(grades), krippendorff_alpha(copies, units=units)
    assert grouped.high - grouped.low == pytest.approx(once.high - once.low, rel=0.1)


def claim_rate(sides, searches=500, prompts=24):
    """Each prompt tosses a coin for each group. The luckiest is tested on the reserved items."""
    rng, names, claims = np.random.default_rng(0), list(map(str, range(prompts))), 0
    for seed in range(searches):
        _, scored, reserved = sides.choose(Items(seed=seed), is_search=True)
        groups = np.array([sides.groups.first(index) for index in range(len(sides.rows))])
        right = (rng.random((prompts, len(groups))) < 0.5)[:, groups].astype(float)
        choice = names[right[:, scored].mean(1).argmax()]
        metric = dict(zip(names, right[:, reserved], strict=True))
        standings = Standings(metric | {CHOSEN: metric[choice]}, Units(groups[reserved]))
        use = Confirmation.model_construct(baseline="0", choice=choice, earlier_uses=0)
        gain = outcome_of(use, LOG, standings).over_first
        claims += bool(gain and gain.is_shown)
    return claims / searches


def sides_of(study):
    dataset = open_study(study, Access()).dataset
    return Sides(dataset.study, *read_rows(dataset))


@pytest.mark.slow
def test_a_gain_among_equal_prompts_is_seldom_claimed(bench):
    assert claim_rate(sides_of(ROOT / "tests/cases/faults/repeated-items/own.yaml")) <= 0.06
    sizes = np.random.default_rng(0).geometric(0.15, 120)
    texts = [f"Text {n}" for n, size in enumerate(sizes) for _ in range(size)]
    rows = [{"id": n, "ticket": text, "team": "billing"} for n, text in enumerate(texts)]
    write_lines(bench.folder / "items.jsonl", rows)
    assert claim_rate(sides_of(bench.study(model=HOSTED, scoring=None))) <= 0.06
