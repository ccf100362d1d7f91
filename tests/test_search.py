"""The rounds of `shotorder search`: what they score, how they resume, and their audit."""

import json
import re
import shutil

import pytest
from helpers import (
    HELPFUL,
    HOSTED,
    POLITE,
    TEAMS,
    open_page,
    read_json,
    read_lines,
    replies,
    reseal,
    shotorder,
    tickets,
    write_lines,
)
from mock_vllm import MockVllm
from searches import CHAT, WIDE, asked, findings

from shotorder import read_run
from shotorder.plan.experiment import CaseBuilder
from shotorder.run.loop import Recorder


def refusal(bench, *flags, **changes):
    out = bench.new_out()
    said = shotorder("search", bench.study(**changes), "--out", out, *flags, code=2).stderr
    assert not out.exists()
    return said


@pytest.mark.figures
@pytest.mark.slow
def test_a_search_keeps_its_budget_and_scores_what_a_run_would(wide, browser):
    out, whole = wide.search("--budget", "30%", **WIDE), wide.run(**WIDE)
    log, manifest = read_json(out / "search.json"), read_json(out / "manifest.json")
    assert log["grid_tokens"] == pytest.approx(
        read_json(whole / "manifest.json")["tokens_computed"], rel=0.02
    )
    assert 0.25 < log["tokens"] / log["grid_tokens"] <= 0.3
    assert manifest["tokens_computed"] == pytest.approx(log["tokens"], rel=0.02)
    assert manifest["verification"]["records"] == 5
    assert {"zero", "A_forward", log["choice"]} <= log["rounds"][-1]["merits"].keys()
    scores = {(x["condition"], x["item"]): x["scores"] for x in read_lines(whole / "records.jsonl")}
    for record in read_lines(out / "records.jsonl"):
        expected = scores[record["condition"], record["item"]]
        assert record["scores"] == pytest.approx(expected, abs=5e-4)
    tested = read_lines(out / "confirm-1" / "records.jsonl")
    assert {x["item"] for x in tested} == set(read_json(out / "plan.json")["reserved"])
    assert {x["condition"] for x in tested} == {"zero", "A_forward", log["choice"]}
    page = open_page(browser, out / "report.html")
    assert "on 20 reserved items" in page and "Rounds" in page and "The last round" in page
    assert read_run(out).table().num_rows == manifest["records"]
    assert "reserved items" in read_run(out)._repr_html_()
    shotorder("report", out, "--export")
    assert (out / "export" / "rounds.csv").is_file()
    for command in (["confirm", out], ["report", out, whole], ["report", out / "confirm-1"]):
        assert "search" in shotorder(*command, code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"prompt": {"chat": True}, "placements": ["turns", "user-end"], "zero_shot": False},
        {"vary": {"instruction": {"none": "", "brief": "Route it."}}, "probes": ["content-free"]},
        {"examples": {"sets": 1, "shots": [1, 3]}, "scoring": {"normalize": "tokens"}},
        {"model": {"max_tokens": 150}, "items": {"count": 40, "reserve": 20, "overlong": "drop"}},
    ],
)
def test_any_factor_is_searched(wide, changes):
    out = wide.search("--budget", "25%", "--seed", 3, "--verify", 3, **WIDE | changes)
    names = [each["name"] for each in read_json(out / "plan.json")["conditions"]]
    assert read_json(out / "search.json")["choice"] in names


def test_items_with_choices_of_their_own_are_not_calibrated(bench):
    rows = [
        row | {"options": (TEAMS + ["none"] * (n % 2))} for n, row in enumerate(tickets("items"))
    ]
    write_lines(bench.folder / "items.jsonl", rows)
    write_lines(bench.folder / "pool.jsonl", [x | {"options": TEAMS} for x in tickets("pool")])
    study = WIDE | {"prompt": {"choices": "options"}}
    assert read_json(bench.search("--budget", "30%", **study) / "search.json")["offsets"] is None
    assert "needs likelihoods of the same" in refusal(bench, "--calibration", "batch", **study)


def test_a_hosted_model_is_searched_by_calls_and_its_best_order_found(wide, endpoint):
    def answer(messages):
        right, shown = asked(messages)
        return right if shown == TEAMS[::-1] else "billing"

    endpoint.answer = answer
    study = WIDE | CHAT | {"examples": {"sets": 1, "shots": 3}}
    out = wide.search("--budget", 140, **study)
    log, plan = read_json(out / "search.json"), read_json(out / "plan.json")
    assert (log["grid_tokens"], log["calibration"]) == (7 * 40, "none")
    assert log["tokens"] == len(endpoint.requests) - 3 * 20 <= 140
    [chosen] = [each for each in plan["conditions"] if each["name"] == log["choice"]]
    teams = {row["id"]: row["team"] for row in tickets("pool")}
    assert [teams[str(each)] for each in chosen["examples"]] == TEAMS[::-1]
    outcome = read_json(out / "analysis.json")["search"]
    assert (outcome["accuracy"], outcome["items"], outcome["ship"]) == (1, 20, "choice")
    assert findings(out).startswith(f"Ship {log['choice']}.")
    assert findings(out).count("a clear gain") == 2


def test_a_small_study_gets_the_budget_that_it_needs(bench):
    out = bench.search("--verify", "none")
    assert "So few items" in findings(out)
    assert "too small" in refusal(bench, "--budget", "10%")


@pytest.mark.parametrize("model", [{}, HOSTED])
def test_a_judge_is_searched_by_agreement_with_its_labels(judge, endpoint, model):
    rows = replies()
    write_lines(judge.folder / "replies.jsonl", [x | {"polite": None} for x in rows[:3]] + rows[3:])
    grade_of = {row["reply"]: row["helpfulness"] for row in rows}

    def answer(messages):
        if "polite" in messages[0]["content"]:
            return "MET"
        reply = messages[-1]["content"].removeprefix("Reply: ").removesuffix("\nGrade:")
        return grade_of[reply] if len(messages) > 2 else "3"

    endpoint.answer = answer
    changes = {"model": model, "judge": {"criteria": [HELPFUL, POLITE]}, "items": {"count": None}}
    changes |= {"placements": ["turns"]} if model else {}
    out = judge.search("--budget", "60%", *([] if model else ["--verify", 2]), **changes)
    assert "/" not in read_json(out / "search.json")["choice"]
    assert "agrees with people at" in findings(out)
    assert not model or findings(out).startswith("Nothing beat your first prompt")
    assert "is a search" in shotorder("check", out, code=2).stderr


@pytest.mark.slow
def test_a_server_scores_a_search(wide):
    with MockVllm(str(wide.model)) as mock:
        flags = ["--budget", "20%", "--engine", "vllm", "--endpoint", mock.address]
        out = wide.search(*flags, **WIDE)
    assert read_json(out / "confirm-1" / "manifest.json")["engine"]["path"] == "server"


@pytest.mark.slow
def test_only_the_cells_that_are_scored_are_tokenised(bench, monkeypatch):
    rows = [row | {"id": f"{n}-{row['id']}"} for n in range(12) for row in tickets("items")]
    write_lines(bench.folder / "items.jsonl", rows)
    study = {"items": {"count": 600}, "examples": {"sets": 2, "shots": 9}, "orders": 5_000}
    assert "records, and the limit is" in bench.refusal(**study)
    built, case = [], CaseBuilder.case
    monkeypatch.setattr(CaseBuilder, "case", lambda *given: built.append(1) or case(*given))
    out = bench.new_out()
    shotorder("search", bench.study(**study), "--plan-only", "--out", out)
    assert len(read_json(out / "plan.json")["conditions"]) == 10_001
    assert len(built) < 20_000


@pytest.mark.parametrize(
    ("flags", "changes", "cause"),
    [
        (["--budget", "0.1"], {}, "--budget is a share up to 100%"),
        (["--budget", "120%"], {}, "--budget is a share up to 100%"),
        (["--budget", "10"], {}, "A budget of 10 tokens is too small"),
        (["--calibration", "contextual"], {}, "--calibration can't be"),
        ([], {"orders": "forward", "zero_shot": False, "examples": {"sets": 1}}, "one condition"),
        ([], {"model": {"max_tokens": 60}}, "Nothing is ever truncated"),
    ],
)
def test_searches_that_are_refused(wide, flags, changes, cause):
    assert cause in refusal(wide, *flags, **WIDE | changes)


@pytest.mark.slow
def test_a_search_that_is_stopped_again_and_again_makes_the_same_choice(wide, monkeypatch):
    whole, out = wide.search("--budget", "30%", **WIDE), wide.new_out()
    add, written = Recorder.add, []

    def stopping(recorder, file, result):
        add(recorder, file, result)
        written.extend(result.records)
        if result.records and len(written) % 37 == 0:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "add", stopping)
        shotorder("search", wide.study(**WIDE), "--budget", "30%", "--out", out, code=130)
        while not (out / "confirm-1" / "records.jsonl").exists():
            shotorder("search", wide.study(**WIDE), "--resume", "--out", out, code=130)
    assert "missing or unfinished" in shotorder("audit", out, code=1).stdout
    assert "--resume" in shotorder("report", out, code=2).stderr
    assert (
        "search.seed" in shotorder("search", "--resume", "--out", out, "--seed", 1, code=2).stderr
    )
    shotorder("run", "--resume", "--out", out)
    shotorder("audit", out)
    ours, theirs = (read_json(each / "search.json") for each in (out, whole))
    assert [list(x["merits"]) for x in ours["rounds"]] == [
        list(x["merits"]) for x in theirs["rounds"]
    ]
    assert (ours["choice"], ours["tokens"]) == (theirs["choice"], theirs["tokens"])
    assert findings(out) == findings(whole)


@pytest.mark.slow
def test_the_audit_fails_for_an_altered_round_score_or_winner(wide):
    run = wide.search("--budget", "30%", "--calibration", "batch", **WIDE)

    def audit_of(name, alter):
        out = shutil.copytree(run, wide.new_out())
        lines = read_lines(out / name) if name.endswith("l") else [read_json(out / name)]
        alter(lines)
        (out / name).write_text("".join(json.dumps(each) + "\n" for each in lines))
        reseal(out)
        return shotorder("audit", out, code=1).stdout

    def other_winner(lines):
        lines[0]["choice"] = next(
            x for x in lines[0]["rounds"][-1]["merits"] if x != lines[0]["choice"]
        )

    def better_merit(lines):
        lines[0]["rounds"][1]["merits"]["A_forward"] += 0.001

    def cheaper_round(lines):
        lines[0]["rounds"][2]["tokens"] -= 1

    def other_offset(lines):
        lines[0]["offsets"][0] += 0.001

    def sound_but_other_score(lines):
        record = next(x for x in lines if x["condition"] == "A_forward" and not x["harness_scores"])
        record["logprobs"][record["prediction"]][0] /= 2
        record["scores"] = [sum(each) for each in record["logprobs"]]

    assert "choice is" in audit_of("search.json", other_winner)
    assert "rounds[1].merits.A_forward is" in audit_of("search.json", better_merit)
    assert "rounds[2].tokens is" in audit_of("search.json", cheaper_round)
    assert "offsets" in audit_of("search.json", other_offset)
    assert re.search(
        "merits|offsets|call for records", audit_of("records.jsonl", sound_but_other_score)
    )
    shutil.rmtree(run / "confirm-1")
    assert "missing or unfinished" in shotorder("audit", run, code=1).stdout
    assert "are spent" in shotorder("search", "--resume", "--out", run, code=2).stderr
