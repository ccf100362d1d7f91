"""`shotorder check --rule classes` on score files small enough to follow."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    HOSTED,
    ONCE,
    ROOT,
    consistency_schema,
    open_page,
    read_json,
    read_lines,
    replies,
    shotorder,
    write_lines,
)
from mock_endpoint import error

from shotorder.gate.schema import Report

SCHEMA = ROOT / "docs" / "consistency.schema.json"


def table(score=lambda example_set, order, item: 1 + item % 4, sets="ABC", items=20):
    return [
        {
            "example_config_id": f"{name}{order}",
            "example_set_id": name,
            "ordering_id": f"o{order}",
            "test_item_id": item,
            "score": score(name, order, item),
            "rationale": f"Because of {name}.",
        }
        for name in sets
        for order in (1, 2)
        for item in range(items)
    ]


def moved(by, items=1):
    return table(lambda name, order, item: 2 + by * (name == "B" and order == 2 and item < items))


@pytest.fixture
def check(tmp_path):
    def checked(rows, *flags, code=0):
        scores = write_lines(tmp_path / "scores.jsonl", rows)
        shotorder("check", scores, "--rule", "classes", *flags, code=code)
        report = read_json(tmp_path / "scores-check" / "consistency.json")
        consistency_schema().validate(report)
        assert report["passed"] == (code == 0)
        return report

    return checked


def test_published_schema_is_current():
    assert read_json(SCHEMA) == Report.model_json_schema(mode="serialization")


@pytest.mark.parametrize(
    ("by", "stability", "to_set", "to_order"),
    [
        (0, "STABLE", "NONE", "NONE"),
        (0.5, "STABLE", "LOW", "LOW"),
        (1, "UNSTABLE", "LOW", "MODERATE"),
        (2, "UNSTABLE", "MODERATE", "HIGH"),
    ],
)
def test_an_items_figures(check, by, stability, to_set, to_order):
    report = check(moved(by), code=int(not by))
    item = report["per_item_analysis"][0]
    assert item["score_range"] == {"min": 2, "max": 2 + by}
    assert item["score_variance"] == pytest.approx(by**2 * 5 / 36)
    assert (item["stability"], item["example_set_sensitivity"]) == (stability, to_set)
    assert (item["ordering_sensitivity"], item["affected_by_ordering"]) == (to_order, by > 0.5)
    assert report["ordering_effects"][1]["affected_item_positions"] == [0] * (by > 0.5)


@pytest.mark.parametrize(
    ("items", "kind", "code"),
    [
        (2, "STABLE", 0),
        (5, "MODERATELY_STABLE", 0),
        (10, "UNSTABLE", 1),
        (11, "HIGHLY_UNSTABLE", 1),
    ],
)
def test_classes_and_the_gate(check, items, kind, code):
    report = check(moved(1, items), code=code)
    assert report["consistency_summary"] == {
        "overall_stability_score": (20 - items) / 20,
        "stability_classification": kind,
        "items_affected_count": items,
        "total_items_count": 20,
    }
    assert not report["requires_human_review"]
    assert check(moved(1, items), "--risk", "high", code=code)["requires_human_review"] == bool(
        code
    )
    assert check(moved(1, items), "--threshold", 1)["passed"]


def test_baselines(check):
    def shifts(sets):
        rows = table(lambda name, _, item: item % 4 + {"A": 0.4, "zero": -0.2}.get(name, 0), sets)
        report = check(rows)
        found = report["example_set_analysis"]
        return report, [(x["mean_score_shift_vs_baseline"], x["bias_direction"]) for x in found]

    assert shifts("ABC")[1] == [(0.4, "LENIENCY"), (0, "NONE"), (0, "NONE")]
    assert shifts(["A", "B", "zero"])[1] == [(0.6, "LENIENCY"), (0.2, "LENIENCY")]
    report, found = shifts("AB")
    assert found == [(None, None)] * 2
    assert report["example_set_difference"]["difference"] == pytest.approx(-0.4)


def test_what_the_input_cannot_support_is_null_with_a_reason(check):
    report = check(table())
    assert report["overfitting_signals"] is None and report["scale"] == {"min": 1, "max": 4}
    assert "--study" in report["unavailable"]["overfitting_signals"]
    assert "example_scores" in report["unavailable"]["primacy_effect_detected"]
    assert "own noise" in report["cautions"][0]
    assert check([x for x in table() if x["ordering_id"] == "o1"])["ordering_effects"] == []


def test_failures_exclude_a_configuration_only_past_ten_percent(check):
    rows = table(items=30)
    for row, bad in zip(rows, [None, "N/A", 9], strict=False):
        row["score"] = bad
    report = check(rows, "--scale", 1, 5)
    assert report["consistency_summary"]["items_affected_count"] == 0
    assert "out of range: 3." in " ".join(report["cautions"])
    report = check(rows[:3] + rows[4:], "--scale", 1, 5, code=1)
    (excluded,) = report["excluded_configurations"]
    assert (excluded["example_config_id"], excluded["failed"]) == ("A1", 4)
    assert report["requires_human_review"] and "A1 was left out" in report["review"][0]


@pytest.mark.parametrize("rows", [table(items=19), table()[:20], table(lambda *_: "")])
def test_with_nothing_to_compare_the_gate_fails(check, rows):
    report = check(rows, code=1)
    assert report["consistency_summary"]["stability_classification"] is None


def test_cannot_assess_is_a_flip_and_no_failure(check):
    rows = table(lambda name, _, item: "CANNOT_ASSESS" if name == "A" and item < 4 else item % 2)
    report = check(rows)
    assert report["excluded_configurations"] == []
    assert report["consistency_summary"]["items_affected_count"] == 4


def test_a_judge_that_never_gives_a_number_goes_to_review(check):
    assert "no score to compare" in check(table(lambda *_: "CANNOT_ASSESS"), code=1)["review"][0]


@pytest.mark.parametrize(("lenient", "decision"), [(0.1, "INCONCLUSIVE"), (0.72, "FAIL")])
def test_noise_cannot_hide_a_shift_past_the_threshold(check, lenient, decision):
    rng = np.random.default_rng(0)

    def score(name, *_):
        return int(rng.random() < (lenient if name == "B" else 0.1))

    rows = [row | {"repeat": n} for n in range(2) for row in table(score, items=40)]
    report = check(rows, code=1)
    assert report["decision"] == decision
    assert "Noise hides" in report["cautions"][0]
    assert ("On average set B scores" in "".join(report["review"])) == (decision == "FAIL")


def test_a_threshold_of_half_the_scale_is_pointed_out(check):
    report = check(table(lambda _, order, item: (order + item % 2 - 1) / 2), code=1)
    assert "half the scale" in report["cautions"][-1]


def test_a_spreadsheets_file_gives_the_same_report(check, tmp_path):
    rows = [row | {"example_scores": [1, 2.5, 5]} for row in moved(1.5, 3)]
    with (tmp_path / "saved.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows(
            [["Judge scores"], [], [name.title().replace("_", " ") for name in rows[0]]]
        )
        for row in rows:
            typed = {"score": str(row["score"]).replace(".", ","), "example_scores": "1; 2,5; 5"}
            writer.writerows([(row | typed).values(), [""] * 7])
    shotorder(
        "check", tmp_path / "saved.csv", "--rule", "classes", "--json", tmp_path / "saved.json"
    )
    assert read_json(tmp_path / "saved.json") == check(rows)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"test_item_id": 0}, "line 2: this repeats"),
        ({"test_item_id": " "}, "line 2: test_item_id is empty"),
        ({"ordering_id": "other"}, "line 2: 'A1' has another"),
        ({"example_scores": "high, low"}, "line 2: example_scores is"),
    ],
)
def test_bad_rows_are_named_and_logged(tmp_path, check, change, expected):
    check(rows := table())
    rows[1] |= change
    said = shotorder("check", write_lines(tmp_path / "scores.jsonl", rows), code=2).stderr
    log = read_lines(tmp_path / "scores-check" / "check-log.jsonl")
    assert [each["event"] for each in log] == ["inputs", "report", "inputs", "error"]
    assert expected in said and expected in log[-1]["error"]


def test_study_gives_a_score_file_its_texts(check, judge):
    ids = [row["id"] for row in replies()]
    sets = {"A": ids[0:5:2], "B": ids[5:10:2], "C": ids[10:25:5]}
    study = judge.study(examples={"sets": sets})
    rows = [row | {"test_item_id": ids[30 + row["test_item_id"]]} for row in table()]
    report = check(rows, "--study", study)
    flags = [each["representativeness_flag"] for each in report["example_set_analysis"]]
    assert flags == ["REPRESENTATIVE", "REPRESENTATIVE", "UNREPRESENTATIVE"]
    assert report["overfitting_signals"] == []


def causes(ids):
    return json.dumps({"causes": [{"cause": "Tone.", "example_config_ids": ids}]})


def test_explain_asks_in_fives_then_merges_and_changes_no_figure(check, endpoint):
    def answer(messages):
        given = json.loads(messages[1]["content"])
        ids = [x for each in given for x in each.get("example_config_ids", [])]
        if ids:
            return causes(ids if messages[2:] else ids[:1])
        return causes([each["example_config_id"] for each in given])

    endpoint.answer = answer
    plain = check(moved(1, 10), code=1)
    explained = check(moved(1, 10), "--explain", "--model", "mock", code=1)
    sizes = [len(json.loads(each["messages"][1]["content"])) for each in endpoint.requests]
    assert sizes == [5, 1, 2, 2]
    assert explained | {"explanation": None} == plain and explained["explanation"]["model_written"]
    assert len(explained["explanation"]["causes"][0]["example_config_ids"]) == 6


@pytest.mark.parametrize("reply", ["No idea.", causes(["invented"])])
def test_an_unusable_explanation_gets_one_retry(check, endpoint, reply):
    endpoint.answer = lambda _: reply
    found = check(moved(1), "--explain", "--model", "mock")["explanation"]
    assert len(endpoint.requests) == 2 and found["causes"] == [] and "retry" in found["failure"]


def test_explaining_a_run_shows_no_example_and_writes_outside_it(judge, endpoint):
    endpoint.answer = lambda _: f"{1 + len(endpoint.requests) % 2}\nMy reason."
    out = judge.run(model=HOSTED, generation=ONCE)
    endpoint.answer, endpoint.requests = lambda _: causes(["A_forward"]), []
    flags = ["--explain", "--model", "mock", "--min-items", 3, "--private", f"{out}-private"]
    assert "(model-written)" in shotorder("check", out, *flags, code=1).stdout
    sent = json.dumps(endpoint.requests)
    assert "My reason." in sent and not [row for row in replies() if row["reply"] in sent]
    assert not (out / "consistency.json").exists()


def test_explaining_sends_the_runs_request_without_the_judges_form(judge, endpoint):
    endpoint.answer = lambda _: f"{1 + len(endpoint.requests) % 2}\nMy reason."
    study = judge.study(model=HOSTED, prompt={"chat_options": {"enable_thinking": False}})
    request = "{top_k: 1, stop: ['}'], response_format: {type: text}}"
    settings = "temperature: null, noise_control: false, limit_field: max_completion_tokens"
    generation = f"{{{settings}, request: {request}}}"
    study.write_text(f"{study.read_text()}generation: {generation}")
    out = judge.new_out()
    shotorder("run", study, "--out", out, "--concurrency", 1)
    endpoint.answer = lambda _: "<think>{Hm}</think>" + causes(["A_forward"])
    flags = ["--explain", "--model", "other", "--min-items", 3, "--private", f"{out}-private"]
    assert "Tone." in shotorder("check", out, *flags, code=1).stdout
    assert endpoint.requests[-1] | {"messages": None} == {
        "model": "other",
        "messages": None,
        "max_completion_tokens": 2000,
        "top_k": 1,
        "chat_template_kwargs": {"enable_thinking": False},
    }


def test_a_failed_explanation_gives_the_servers_words(check, endpoint):
    endpoint.answer = lambda _: error(404, "No model of that name")
    found = check(moved(1), "--explain", "--model", "mock")["explanation"]
    assert "No model of that name" in found["failure"]
    assert endpoint.requests[0].keys() == {"model", "messages", "max_tokens"}


@pytest.mark.parametrize("damage", [{"text": None}, {"repeat": "0"}, {"call": "other"}])
def test_explaining_refuses_a_damaged_reply(judge, endpoint, damage):
    out = judge.run(model=HOSTED)
    path = Path(f"{out}-private") / "replies.jsonl"
    first, *rest = read_lines(path)
    write_lines(path, [first | damage, *rest])
    flags = ["--explain", "--model", "mock", "--private", path.parent]
    assert "replies.jsonl, line 1" in shotorder("check", out, *flags, code=2).stderr


@pytest.mark.figures
def test_page_opens_and_ids_stay_text(check, tmp_path, browser):
    name = "<img src=x>"
    check([x | {"test_item_id": f"{name}{x['test_item_id']}"} for x in moved(1, 10)], code=1)
    text = open_page(browser, tmp_path / "scores-check" / "consistency.html")
    assert "FAIL: The judge is unstable" in text and "10 of 20" in text and name in text


def test_decimal_commas_give_the_same_verdict(tmp_path):
    def report(name):
        scores = ROOT / "tests" / "cases" / "gate" / f"{name}.csv"
        shotorder("check", scores, "--out", tmp_path / name, code=1)
        return read_json(tmp_path / name / "consistency.json")

    point, comma = report("means-point"), report("means-comma")
    for key in ("verdict", "consistency_summary", "per_item_analysis"):
        assert comma[key] == point[key]


def test_verdict_quotes_cells_that_were_no_score(check):
    rows = table(items=30)
    rows[0]["score"] = rows[30]["score"] = "4 of 5"
    rows[60]["score"] = None
    verdict = " ".join(check(rows)["verdict"])
    assert "3 of 180 cells are no score, and count as failures: '4 of 5' (2), blank (1)." in verdict


def test_comma_that_could_set_off_thousands_needs_the_scale(check, tmp_path):
    rows = table(lambda name, order, item: "2,125" if item == 0 else str(1 + item % 4))
    message = shotorder("check", write_lines(tmp_path / "a.jsonl", rows), code=2).stderr
    assert "line 1: the score '2,125' could be 2.125 or 2125" in message
    item = check(rows, "--scale", 1, 5)["per_item_analysis"][0]
    assert item["score_range"] == {"min": 2.125, "max": 2.125}
