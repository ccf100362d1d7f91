"""The sentences on how much to run, against simulations of what they promise."""

import numpy as np
import pytest
from helpers import HOSTED, read_json, write_lines
from test_findings import planned_run, said

from shotorder.stats.factor_effects import orders_needed, smallest_difference
from shotorder.stats.inference import mcnemar


@pytest.mark.parametrize(
    ("items", "words"),
    [(200, "a difference of 8.9 points"), (20, "With 20 items, the run can easily miss")],
)
def test_a_plan_says_what_its_items_could_show(bench, endpoint, items, words):
    rows = [{"id": f"i{n}", "ticket": f"No. {n}", "team": "billing"} for n in range(items)]
    write_lines(bench.folder / "items.jsonl", rows)
    study = bench.study(model=HOSTED, scoring=None, items={"count": items, "reserve": 0})
    assert words in said("run", study, "--plan-only", "--out", bench.new_out())


def power(items, changing, difference):
    chances = [(changing + difference) / 2, (changing - difference) / 2, 1 - changing]
    gains, losses, _ = np.random.default_rng(0).multinomial(items, chances, 4_000).T
    return np.mean(mcnemar(gains, losses) < 0.05)


@pytest.mark.parametrize("items", [64, 200, 2_000])
def test_the_smallest_difference_is_found_four_times_in_five(items):
    assert power(items, 0.2, smallest_difference(items)) == pytest.approx(0.8, abs=0.05)


def test_a_pilots_items_would_show_five_points(bench, endpoint):
    """A third of the items change between the two orders, as many each way."""
    out = planned_run(bench, endpoint, lambda name, n: n % 6 != (name == "A_forward"), 60, 0)
    items = read_json(out / "analysis.json")["size"]["items"]
    assert power(items, 1 / 3, 0.05) == pytest.approx(0.8, abs=0.05)
    assert f"about {items:,} items to show a 5-point" in said("report", out, "--verbose")


@pytest.mark.parametrize("noise", [0, 0.5])
def test_that_many_orders_pin_their_spread_to_within_a_quarter(noise):
    drawn = np.random.default_rng(0).normal(0, np.sqrt(1 + noise), (4_000, orders_needed(noise)))
    sd = np.sqrt(np.maximum(drawn.var(1, ddof=1) - noise, 0))
    assert np.mean(abs(sd - 1) <= 0.25) == pytest.approx(0.95, abs=0.02)
