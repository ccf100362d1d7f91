"""A report says first what failed answers took out of a run, and claims nothing about it."""

import re

import pytest
from helpers import read_json, shotorder
from test_findings import first_sentence, planned_run, said

ORDERS = ["forward", "reverse", "swap-middle"]
UNREADABLE = "Hmm.\nLet me think."


def test_an_order_that_is_mostly_unreadable_comes_first(bench, endpoint):
    def is_right(condition, n):
        return UNREADABLE if condition == "A_reverse" and n % 10 else n < 20

    out = planned_run(bench, endpoint, is_right, orders=ORDERS, zero_shot=False)
    assert "failed in 1 of 3 conditions (A_reverse)" in first_sentence(out)
    text = said("report", out)
    assert "changed no answer" in text and "will do" not in text and "Next:" not in text


@pytest.mark.slow
def test_items_that_are_left_out_come_first(bench, endpoint):
    """Each of 14 orders fails on four items of its own, which is too few to stop it."""

    def is_right(condition, n):
        number = names.index(condition) + 1
        return UNREADABLE if n // 4 == number else True

    design = {"count": 60, "reserve": 0, "orders": 14, "zero_shot": False}
    plan = read_json(planned_run(bench, endpoint, lambda *_: True, **design) / "plan.json")
    names = [each["name"] for each in plan["conditions"]]
    out = planned_run(bench, endpoint, is_right, **design)
    assert first_sentence(out).startswith("An answer failed for 56 of 60 items")
    assert "on 4 items" in said("report", out) and "will do" not in said("report", out)


def test_one_failed_answer_is_enough_to_withhold_any_order_will_do(bench, endpoint):
    def is_right(condition, n):
        return UNREADABLE if (condition, n) == ("A_reverse", 0) else True

    out = planned_run(bench, endpoint, is_right, zero_shot=False)
    assert "failed for 1 of 30 items" in said("report", out)
    assert "will do" not in said("report", out)


def test_no_prompt_is_recommended_over_a_zero_shot_that_is_left_out(bench, endpoint):
    def is_right(condition, n):
        if condition == "zero":
            return UNREADABLE if n % 6 == 0 else True
        return n % 30 < {"A_forward": 10, "A_reverse": 20}[condition]

    out = planned_run(bench, endpoint, is_right)
    assert "1 of 3 conditions (zero)" in first_sentence(out)
    assert not re.search("best prompt|Next:", said("report", out))
    refusal = shotorder("confirm", out, "--baseline", "zero", code=2).stderr
    assert "too many of the answers in zero failed" in refusal
    shown = shotorder("confirm", out)
    assert "wasn't compared with zero" in shown.stderr
    text = " ".join(shown.stdout.split())
    assert "without examples wasn't in this test" in text
    assert "1 of 3 conditions (zero)" in first_sentence(out)


def test_repairs_count_on_items_that_are_left_out_too(bench, endpoint):
    """Item 0 is repaired in one order and fails in the other. Item 1 is repaired in both."""
    asked = set()

    def is_right(condition, n):
        fails = (condition, n) == ("A_reverse", 0) or (n < 2 and (condition, n) not in asked)
        asked.add((condition, n))
        return UNREADABLE if fails else True

    # The noise control asks the same prompt at the same time, and could get the unreadable reply.
    generation = {"repairs": 1, "noise_control": False}
    out = planned_run(bench, endpoint, is_right, zero_shot=False, generation=generation)
    analysis = read_json(out / "analysis.json")
    assert (analysis["repaired"], len(analysis["left_out"]["items"])) == (3, 1)
