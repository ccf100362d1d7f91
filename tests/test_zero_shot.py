"""A study with several zero-shot conditions, which only an added factor can give."""

import re

from helpers import HOSTED, read_json, shotorder, write_lines
from test_extending import Tone, add_factor  # noqa: F401


def test_the_best_of_several_zero_shot_conditions_competes(bench, endpoint, add_factor):  # noqa: F811
    add_factor(Tone)
    """Of 20, zero_polite gets 20 right and zero_plain 4; a reverse order 14 and a forward one 6."""
    write_lines(bench.folder / "pool.jsonl", [{"q": f"example {n}", "a": "yes"} for n in range(2)])
    write_lines(bench.folder / "items.jsonl", [{"q": f"item {n}", "a": "yes"} for n in range(40)])
    study = {
        "model": HOSTED,
        "data": {"id": None, "label": "a"},
        "prompt": {"template": "Q: {{q}}\nA:", "choices": None},
        "items": {"count": 20, "reserve": 20},
        "examples": {"sets": {"A": [0, 1]}, "shots": None},
        "scoring": None,
    }
    plan = bench.plan(**study)

    def answer(messages):
        text = " ".join(each["content"] for each in messages)
        *shown, item = map(int, re.findall(r"\d+", text))
        right = {(): 20 if "Please" in text else 4, (0, 1): 6, (1, 0): 14}[tuple(shown)]
        return "yes" if (plan["items"] + plan["reserved"]).index(item) % 20 < right else "no"

    def confirmed(number, *flags):
        shown = shotorder("confirm", out, *flags)
        shotorder("audit", out / f"confirm-{number}")
        use = read_json(out / f"confirm-{number}" / "plan.json")["confirmation"]
        return use["choice"], use["baseline"], "zero-shot beat" in shown.stderr

    endpoint.answer = answer
    out = bench.run(**study)
    assert confirmed(1) == ("zero_polite", "A_reverse_plain", False)
    assert confirmed(2, "--choose", "A_reverse_polite") == (
        "A_reverse_polite",
        "zero_polite",
        False,
    )
    flags = "--choose", "A_reverse_plain", "--baseline", "zero_plain"
    assert confirmed(3, *flags) == ("A_reverse_plain", "zero_plain", True)
    analysis = read_json(out / "analysis.json")
    assert analysis["best_condition"]["best"] == "zero_polite"
    assert analysis["examples_effect"]["zero_shot_accuracy"] == 0.6
