"""A judge with several criteria and `vary`: each is analysed against its own labels."""

import re

import pytest
from helpers import HOSTED, read_json, write_lines

BETTER = {"name": "better", "requirement": "Pick.", "options": {"A": 1, "B": 0}}
MARGIN = {"name": "margin", "requirement": "By how much?", "scale": {"min": 1, "max": 7}}


def better(first, second):
    return "AB"[first < second]


def margin(first, second):
    return 4 + first - second


def perfect(messages):
    pair = map(int, re.findall(r"\d+", messages[-1]["content"])[-2:])
    return str(margin(*pair) if "By how much?" in messages[0]["content"] else better(*pair))


def analysed(judge, endpoint, criteria, vary, is_labelled=lambda _: True):
    pairs = [(n, n + (-3, -1, 2, 3)[n % 4]) for n in range(10, 50)]
    rows = [{"a": a, "b": b, "better": better(a, b), "margin": margin(a, b)} for a, b in pairs]
    write_lines(judge.folder / "pool.jsonl", rows[20:])
    items = [row if is_labelled(n) else row | {"better": None} for n, row in enumerate(rows[:20])]
    write_lines(judge.folder / "items.jsonl", items)
    endpoint.answer = perfect
    out = judge.run(
        model=HOSTED,
        data={"pool": "pool.jsonl", "items": "items.jsonl", "id": None},
        prompt={"template": "A: {{a}}\nB: {{b}}\nGrade:"},
        judge={"criteria": criteria},
        items=None,
        examples={"sets": 1, "shots": 2},
        orders="forward",
        zero_shot=False,
        vary=vary,
    )
    return {part["criterion"]: part for part in read_json(out / "analysis.json")["parts"]}


@pytest.mark.parametrize("criteria", [[BETTER, MARGIN], [MARGIN, BETTER]], ids=["crash", "wrong"])
def test_a_perfect_judge_is_right_on_each_side_of_each_criterion(judge, endpoint, criteria):
    for part in analysed(judge, endpoint, criteria, {"swap": ["a", "b"]}).values():
        first, second, *_ = part["position_bias"]["swap"]["positions"].values()
        assert (first["accuracy"], first["items"]) == (second["accuracy"], second["items"])
        assert (first["accuracy"], first["items"]) == (1, 20)


def test_an_item_with_no_label_is_not_counted_as_wrong(judge, endpoint):
    vary = {"option_order": "cyclic"}
    parts = analysed(judge, endpoint, [BETTER, MARGIN], vary, lambda item: item < 12)
    for name, labelled in (("better", 12), ("margin", 20)):
        gap = parts[name]["factor_effects"]["option_order"]["gap"]
        assert (gap["highest_accuracy"], gap["lowest_accuracy"]) == (1, 1)
        positions = parts[name]["position_bias"]["option_order"]["positions"].values()
        assert {(x["accuracy"], x["items"]) for x in positions} == {(1, labelled)}
