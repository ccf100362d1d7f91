"""How a run ends in the terminal, and how one study is run with several models."""

import re
import shlex
from statistics import fmean, stdev

import pytest
from helpers import HOSTED, TEAMS, read_json, shotorder, write_lines
from mock_endpoint import completion

from shotorder.cli.ending import show_ending
from shotorder.report.finding import Finding


def test_a_large_run_ends_within_a_screen_and_its_next_command_works(wide):
    study, out = wide.study(orders="all", items={"count": 12, "reserve": 6}), wide.new_out()
    lines = shotorder("run", study, "--out", out, "--verify", "none").stdout.splitlines()
    findings = read_json(out / "analysis.json")["findings"]
    assert len(lines) <= 25 and findings["real"][0] in " ".join(lines)
    verbose = shotorder("run", "--resume", "--out", out, "--verbose").stdout
    assert all(name in verbose for name in read_json(out / "summary.json")["conditions"])
    assert verbose.splitlines()[-len(lines) :][0] == lines[0]


def test_the_next_command_leads_from_a_run_to_an_export(bench, endpoint, monkeypatch):
    rows = [{"id": n, "ticket": f"Case {n}.", "team": TEAMS[n % 3]} for n in range(100, 180)]
    write_lines(bench.folder / "items.jsonl", rows)
    study = bench.study(model=HOSTED, scoring=None, items={"count": 40, "reserve": 40})

    def answer(messages):
        text = messages[-1]["content"]
        n, shown = int(re.findall(r"Case (\d+)", text)[-1]), re.findall(r"Team: (\w+)", text)
        return TEAMS[(n + (n % 2 and shown[:1] < shown[-1:]) + (not shown)) % 3]

    endpoint.answer = answer
    monkeypatch.chdir(bench.folder)
    command, verbs = ["run", study, "--out", "my run"], []
    while command:
        said = shotorder(*(endpoint.address if x == "URL" else x for x in command)).stdout
        verbs.append(command[0])
        command = shlex.split("".join(re.findall("^Next: shotorder (.+)", said, re.MULTILINE)))
    assert verbs == ["run", "confirm", "export"]


def test_cautions_outlast_other_results_on_a_full_screen(capsys, tmp_path):
    many = [f"Sentence {n}." for n in range(30)]
    finding = Finding(["Answer.", *many], also=many, cautions=["Careful."] * 5, next=["x RUN"])
    show_ending(["Heading"], finding, tmp_path, ["Report"], [["flip"]])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 25 and lines.count("Caution: Careful.") == 5
    assert f"Next: x {tmp_path}" in lines
    shown = sum("Sentence" in line for line in lines)
    assert any(f" {60 - shown} more" in line for line in lines)


def two_models(bench, endpoint, *flags, code=0):
    def answer(messages):
        model, text = endpoint.requests[-1]["model"], messages[-1]["content"]
        n = int(re.findall(r"Case (\d+)", text)[-1])
        is_right = model == "large" or (n + len(text.split("\n")[0])) % 3 or n % 2
        return completion(TEAMS[(n + (not is_right)) % 3], usage=(1_000, 1), model=model)

    rows = [{"id": n, "ticket": f"Case {n}.", "team": TEAMS[n % 3]} for n in range(100, 130)]
    write_lines(bench.folder / "items.jsonl", rows)
    endpoint.answer = answer
    study = bench.study(model=HOSTED, scoring=None, items={"count": 30, "reserve": 0})
    out = bench.folder / "both"
    shotorder("run", study, "--model", "small", "--model", "large", "--out", out, *flags, code=code)
    return out


@pytest.mark.figures
def test_two_models_are_run_and_compared(bench, endpoint):
    out = two_models(bench, endpoint)
    small, large = read_json(out / "analysis.json")["comparison"]["runs"]
    counts = read_json(out / "1-small" / "summary.json")["conditions"]
    zero_shot, accuracies = counts.pop("zero")["accuracy"], [x["accuracy"] for x in counts.values()]
    assert (large["mean"], large["sd"], small["zero_shot_accuracy"]) == (1, 0, zero_shot)
    cell = f"{100 * fmean(accuracies):.1f} ({100 * stdev(accuracies):.1f})"
    assert cell in (out / "export" / "comparison.tex").read_text()
    assert not any("Case 1" in x.read_text(errors="ignore") for x in out.rglob("*") if x.is_file())
    shotorder("audit", out / "2-large", "--private", bench.folder / "both-private" / "2-large")


def test_two_models_share_one_cost_cap(bench, endpoint):
    """Each model takes 180 calls of a tenth of a cent."""
    two_models(bench, endpoint, "--price", 1, 0, "--max-cost", 0.3, code=1)
    assert 180 < len(endpoint.requests) <= 300
    out = two_models(bench, endpoint, "--price", 1, 0, "--max-cost", 1, "--resume")
    assert len(endpoint.requests) == 360 and (out / "report.html").is_file()


@pytest.mark.parametrize("flags", [["--model", "a"], ["--model", "b", "--smoke"]])
def test_models_that_cannot_be_compared_cost_nothing(bench, endpoint, flags):
    study = bench.study(model=HOSTED, scoring=None)
    shotorder("run", study, "--model", "a", *flags, "--out", bench.folder / "out", code=2)
    assert not endpoint.requests and not (bench.folder / "out").exists()
