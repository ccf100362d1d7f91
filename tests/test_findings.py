"""What a report says, through the commands, about results that an endpoint gives as planned."""

import csv
import html
import re

import pytest
from helpers import (
    HELPFUL,
    HOSTED,
    ROOT,
    finding_of,
    read_json,
    save_model,
    shotorder,
    tiny_model,
    write_lines,
)

from shotorder.study.schema import StudyConfig

REFERENCE = ROOT / "tests" / "stored" / "format-1" / "reference"
HOSTILE = "<script>alert(1)</script>"


def planned_run(bench, endpoint, is_right, count=30, reserve=30, sets="A", labels=None, **changes):
    """A run in which `is_right(condition, n)` decides each answer, or gives its text.

    The scored items are numbered from 0, and the reserved ones after them.
    """
    write_lines(bench.folder / "pool.jsonl", [{"q": f"example {n}", "a": "yes"} for n in range(8)])
    # By default no two items have the same label, so a constant answer scores little.
    given = labels or [f"word {n}" for n in range(count + reserve)]
    items = [{"q": f"item {n}", "a": given[n % len(given)]} for n in range(count + reserve)]
    write_lines(bench.folder / "items.jsonl", items)
    members = {name: list(range(4 * n, 4 * n + 4)) for n, name in enumerate(sets)}
    study = {
        "model": HOSTED,
        "data": {"id": None, "label": "a"},
        "prompt": {"template": "Q: {{q}}\nA:", "choices": None},
        "items": {"count": count, "reserve": reserve},
        "examples": {"sets": members, "shots": None},
        "scoring": None,
    } | changes
    plan = bench.plan(**study)
    names = {tuple(each["examples"]): each["name"] for each in plan["conditions"]}

    def answer(messages):
        *shown, item = map(int, re.findall(r"\d+", messages[0]["content"]))
        number = (plan["items"] + plan["reserved"]).index(item)
        verdict = is_right(names[tuple(shown)], number)
        right = "yes" if labels else given[item]
        return verdict if isinstance(verdict, str) else right if verdict else "no"

    endpoint.answer = answer
    return bench.run(**study)


def said(*command):
    return " ".join(shotorder(*command).stdout.split())


def first_sentence(out):
    return read_json(out / "analysis.json")["findings"]["real"][0]


def exported(out, table):
    with (out / "export" / f"{table}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def exact_replies(monkeypatch):
    """Take the mock for a model without noise, as a local one is."""
    monkeypatch.setattr(StudyConfig, "replies_may_vary", False)


def examples_hurt(condition, n):
    """Of 30, zero-shot gets 25 right, A_latin-4 22 and the others 14."""
    return n % 30 < {"zero": 25, "A_latin-4": 22}.get(condition, 14)


def test_examples_that_hurt_are_reported_and_zero_shot_is_the_best(bench, endpoint):
    out = planned_run(bench, endpoint, examples_hurt, sets="AB", orders="latin")
    assert "The examples hurt: accuracy averages 50.0% with them and 83.3% without" in finding_of(
        out
    )
    assert "Leave the examples out" in said("report", out)
    analysis = read_json(out / "analysis.json")
    assert analysis["best_condition"]["cross_validated"] > 22 / 30
    assert (analysis["selection"]["best"], analysis["selection"]["candidates"]) == ("A_latin-4", 8)
    assert "zero-shot scores 83.3% and A_latin-4 scores 73.3%" in said("confirm", out)
    shotorder("audit", out / "confirm-1")


@pytest.mark.slow
def test_confirm_never_hides_that_zero_shot_is_better(bench, endpoint):
    out = planned_run(bench, endpoint, examples_hurt, sets="AB", orders="latin")
    assert "The change is -10.0" in said("confirm", out, "--choose", "A_latin-4")
    shown = shotorder("confirm", out, "--choose", "A_latin-4", "--baseline", "A_forward")
    assert "zero-shot beat A_latin-4, with 83.3% against 73.3%" in shown.stderr
    assert "without examples wasn't in this test" in " ".join(shown.stdout.split())
    assert "zero-shot beat A_latin-4 by 10.0 points" in said("report", out)


@pytest.mark.slow
@pytest.mark.parametrize(("gains", "losses"), [(4, 0), (5, 0), (7, 1), (9, 2), (11, 3)])
def test_an_interval_and_its_p_agree(bench, endpoint, gains, losses):
    def is_right(condition, n):
        return n % 30 < gains if condition == "A_reverse" else gains <= n % 30 < gains + losses

    out = planned_run(bench, endpoint, is_right, zero_shot=False)
    low, high, p = re.search(r"interval (\S+) to (\S+), p = (\S+)\)", said("confirm", out)).groups()
    assert float(low) < 0 < float(high) and float(p) > 0.05
    shotorder("report", out, "--export")
    (row,) = exported(out, "contrasts")
    assert (int(row["gains"]), int(row["losses"])) == (gains, losses)
    assert float(row["95% interval low"]) < 0 and float(row["p"]) > 0.05
    assert read_json(out / "analysis.json")["contrasts"][0]["interval"][0] > 0


def test_a_factors_row_agrees_with_the_contrast_of_the_same_two_conditions(bench, endpoint):
    out = planned_run(bench, endpoint, lambda name, n: name != "zero" and n < 6, orders="forward")
    shotorder("report", out, "--export")
    (contrast,), level = exported(out, "contrasts"), exported(out, "factors")[1]
    assert level["p"] == contrast["p"] == "0.03125"
    assert level["interval of change low"] == contrast["95% interval low"]


def test_chance_is_not_said_to_explain_a_set_that_shows_an_effect(bench, endpoint, exact_replies):
    """Set A has 7 gains and no loss. Set B's 20 of each drown that in the test over both."""
    right = {"A_reverse": range(7), "B_forward": range(10, 30), "B_reverse": range(30, 50)}
    out = planned_run(
        bench, endpoint, lambda name, n: n in right.get(name, ()), 50, 0, "AB", zero_shot=False
    )
    analysis, text = read_json(out / "analysis.json"), said("report", out)
    spread = analysis["sets"]["A"]
    assert spread["p_holm"] < 0.05 < analysis["order_effect"]["p"]
    assert spread["range"] > spread["chance_range"]
    assert "could be chance" not in text
    assert "clear for set A alone" in text


def test_chance_is_not_said_to_explain_a_contrast_that_shows_an_effect(
    bench, endpoint, exact_replies
):
    """One order gains 8 items on forward and loses none. Two others drown that in the set."""
    right = {"A_forward": range(26), "A_latin-4": range(34)}

    def is_right(condition, n):
        return n in right.get(condition, range(30, 60))

    out = planned_run(bench, endpoint, is_right, 60, 0, orders="latin", zero_shot=False)
    text = said("report", out)
    assert "could be chance" not in text
    assert "clear for A_latin-4 against A_forward" in text


def test_a_confirmed_result_replaces_the_advice(bench, endpoint, exact_replies):
    def is_right(condition, n):
        if n < 30:
            return (n < 16) == (condition == "A_reverse")
        return condition == "A_reverse" and n < 40

    out = planned_run(bench, endpoint, is_right, zero_shot=False, generation={"repeats": 2})
    assert first_sentence(out).startswith("Order matters") and "30 of 30 items" in finding_of(out)
    shotorder("confirm", out)
    assert "Use A_reverse," in finding_of(out)
    assert not re.search("could be chance|shotorder confirm", said("report", out))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "changes", "pattern"),
    [
        (
            {"A_forward": 60, "A_reverse": 60, "B_forward": 22, "B_reverse": 32},
            {"sets": "AB", "zero_shot": False},
            r"set changes accuracy more than order does .* 100.0% with set A and 45.0%",
        ),
        (
            {"A_forward": 60, "A_reverse": 60, "B_forward": 15, "B_reverse": 39},
            {"sets": "AB", "zero_shot": False},
            "In the prompts tried, accuracy averages 100.0% with set A and 45.0% with set B",
        ),
        (
            {"A_2shot_forward": 20, "A_2shot_reverse": 21, "A_4shot_forward": 50},
            {"examples": {"sets": 1, "shots": [2, 4]}, "zero_shot": False},
            r"count changes accuracy more than order does .* 91.7% with 4 shots and 34.2%",
        ),
        ({"zero": 26, "A_forward": 50}, {}, "The examples help: .* 43.3% without"),
        ({"zero": 30, "A_forward": 25}, {}, "from 41.7% in the worst order to 100.0%"),
    ],
)
def test_each_clear_effect_is_named_beside_that_of_order(bench, endpoint, right, changes, pattern):
    out = planned_run(bench, endpoint, lambda name, n: n < right.get(name, 60), 60, 0, **changes)
    assert "examples changes accuracy" in first_sentence(out)
    assert re.search(pattern, said("report", out))


def test_a_hosted_model_that_gives_one_answer_is_called_collapsed(bench, endpoint):
    prompt = {"template": "Q: {{q}}\nA:", "choices": ["no", "yes", "maybe"]}
    out = planned_run(bench, endpoint, lambda *_: "yes", 30, 0, labels=["yes", "no"], prompt=prompt)
    assert first_sentence(out).startswith("Every prompt gives nearly all items the same answer")
    assert "will do" not in said("report", out)
    analysis = read_json(out / "analysis.json")
    assert analysis["gold"] == [15, 15, 0]
    assert analysis["conditions"]["zero"]["predicted"] == [0, 30, 0]
    assert analysis["conditions"]["zero"]["macro_f1"] == pytest.approx((0 + 2 / 3) / 2)


def test_latin_orders_of_two_labels_partly_locate_the_slots(bench):
    design = {"examples": {"sets": 1, "shots": 4}, "orders": "latin"}
    rows = [{"id": n, "ticket": f"No. {n}", "team": "ab"[n % 2]} for n in range(24)]
    write_lines(bench.folder / "pool.jsonl", rows[:12])
    write_lines(bench.folder / "items.jsonl", rows[12:])
    out = bench.run("--verify", "none", prompt={"choices": ["a", "b"]}, **design)
    assert read_json(out / "analysis.json")["slots_located"] == {"A": "partly"}


def test_one_example_is_not_advised_to_take_the_orders_that_it_has(bench):
    out = bench.run("--verify", "none", examples={"shots": 1}, orders=["forward", "reverse"])
    assert "`examples.shots`" in read_json(out / "analysis.json")["unavailable"]["order_effect"]


def test_float32_is_not_advised_in_float32(bench):
    model = tiny_model()
    model.lm_head.weight.data[:] = float("nan")
    study = bench.study(model={"id": str(save_model(bench.folder / "broken", model))})
    message = shotorder("run", study, "--out", bench.new_out(), "--engine", "plain", code=1).stderr
    assert "The model gave [nan" in message and "dtype: float32" not in message


def test_a_variance_is_one_that_a_yes_or_no_can_have(tmp_path):
    shotorder("report", REFERENCE, "--out", tmp_path)
    (stratum,) = read_json(tmp_path / "analysis.json")["variance"]
    assert max(each["interval"][1] for each in stratum["components"].values()) == 0.25


def test_two_orders_have_no_top_four(tmp_path):
    shotorder("report", REFERENCE, "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "top one" in page and "top four" not in page


@pytest.mark.figures
@pytest.mark.slow
def test_figures_have_units_and_legends(tmp_path):
    shotorder("report", REFERENCE, "--out", tmp_path, "--export")
    for name, words in {
        "accuracy": ["set A", "set B", "predicts nearly one class", "95% interval", "zero-shot"],
        "grid": [">right<", ">wrong<"],
        "flips": ["number of items", "wrong to right"],
        "variance": ["share of the variance", "95% interval"],
        "slot-pull": ["log-odds", "slots not separated", "95% interval"],
        "remedies": ["accuracy on 64 items", "zero-shot"],
    }.items():
        drawn = (tmp_path / "export" / f"{name}.svg").read_text()
        assert [each for each in words if each not in drawn] == [], name


def test_the_page_shows_the_prompt_as_text(bench):
    prompt = {"instruction": f"Route it. {HOSTILE}", "example_separator": "\n---\n"}
    page = (bench.run("--verify", "none", prompt=prompt) / "report.html").read_text()
    assert HOSTILE not in page
    for part in (HOSTILE, "Ticket: {{ticket}}\nTeam:", '"billing", "shipping"', r'"\n---\n"'):
        assert part in html.unescape(page)


def test_a_judges_page_shows_its_criteria(judge, endpoint):
    criteria = [HELPFUL | {"requirement": f"It helps. {HOSTILE}"}]
    page = (judge.run(model=HOSTED, judge={"criteria": criteria}) / "report.html").read_text()
    assert HOSTILE not in page
    for part in (f"It helps. {HOSTILE}", "1 to 5", "Reply: {{reply}}\nGrade:"):
        assert part in html.unescape(page)


def test_a_tasks_page_names_it(tmp_path):
    shotorder("report", REFERENCE.with_name("task"), "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert re.search(r"lm-eval task</dt><dd[^>]*>tickets-task\.yaml", page)


@pytest.mark.parametrize("shift", [0, 15])
def test_accuracy_is_given_where_no_order_moves_it(bench, endpoint, shift):
    def is_right(condition, n):
        return (n + shift * (condition == "A_reverse")) % 30 < 12

    out = planned_run(bench, endpoint, is_right, zero_shot=False)
    assert "40.0%" in " ".join(read_json(out / "analysis.json")["findings"]["real"])
