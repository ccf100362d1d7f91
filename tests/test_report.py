"""The analysis and its page, from the stored real runs and from tiny ones."""

import csv
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from helpers import (
    ROOT,
    TEAMS,
    open_page,
    read_json,
    save_model,
    shotorder,
    tickets,
    tiny_model,
    write_lines,
)
from simulated import results_of

from shotorder.errors import InputError
from shotorder.report.write import write_report
from shotorder.stats.ranking import transfer
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Condition

REFERENCE = ROOT / "examples" / "reference-run"
HOSTILE = "=1+1 <script>alert(1)</script> $x^$"


def analysed(run, out, *flags):
    shown = shotorder("report", run, "--out", out, *flags).stdout
    return read_json(out / "analysis.json"), " ".join(shown.split())


def test_check_values_of_set_b_in_all_orders(tmp_path):
    analysis, said = analysed(ROOT / "examples" / "all-orders-run", tmp_path)

    def correct(outcomes):
        return [each["correct"] for name, each in outcomes.items() if name != "zero"]

    raw = correct(analysis["conditions"])
    assert (min(raw), max(raw), sum(raw)) == (31, 54, 977)
    assert analysis["order_effect"]["flipping_items"] == 33
    pulls = [-0.194, 0.401, 0.356, -0.563]
    assert analysis["slot_pull"]["B"]["positive"] == pytest.approx(pulls, abs=5e-4)
    batch, contextual = (correct(analysis["calibration"][x]) for x in ("batch", "contextual"))
    assert (min(batch), max(batch), batch[0], batch[-1]) == (47, 56, 52, 56)
    assert (min(contextual), max(contextual)) == (33, 35)
    assert said.startswith("Order matters") and "from 48.4% in the worst order to 84.4%" in said
    assert analysis["remedies"]["contextual"]["collapse"]


@pytest.mark.slow
def test_stored_all_orders_run_is_the_models_own(reference_cache):
    run = ROOT / "examples" / "all-orders-run"
    shotorder("audit", "--out", run, "--cache", reference_cache, "--rescore", 2)


@pytest.mark.figures
def test_reference_report(tmp_path, browser):
    analysis, _ = analysed(ROOT / "examples" / "reference-run", tmp_path)
    p = {(x["a"], x["b"]): (x["p"], x["p_holm"]) for x in analysis["contrasts"]}
    assert p["B_forward", "B_reverse"] == pytest.approx((0.000977, 0.007812), abs=1e-6)
    assert p["A_forward", "A_reverse"] == pytest.approx((0.03125, 0.15625))
    text = open_page(browser, tmp_path / "report.html")
    assert "from 51.6% in the worst order of example set B to 68.8%" in text


@pytest.mark.slow
@pytest.mark.figures
def test_report_of_500_conditions(bench, browser):
    out = bench.run("--verify", "none", examples={"sets": 5, "shots": 5}, orders=100)
    assert "501 conditions" in open_page(browser, out / "report.html")
    assert (out / "report.html").stat().st_size < 2 << 20


@pytest.mark.slow
@pytest.mark.figures
def test_text_appears_only_on_request_and_stays_text(bench, browser, tmp_path):
    rows = [row | {"ticket": f"{HOSTILE} {row['ticket']}"} for row in tickets("items")[:30]]
    write_lines(bench.folder / "items.jsonl", rows)
    choices = dict(zip(TEAMS, ["=1+1", "<b>$x^$", "@c"], strict=True))
    changes = {"prompt": {"choices": choices}, "items": {"count": 20}, "orders": "all"}
    out = bench.run("--verify", 2, name=HOSTILE, scoring={"normalize": "tokens"}, **changes)
    assert rows[0]["ticket"][-20:] not in open_page(browser, out / "report.html")
    assert "outside it" in shotorder("report", out, "--text", code=2).stderr
    analysed(out, tmp_path / "shown", "--text", "--export")
    assert open_page(browser, tmp_path / "shown" / "report.html").count(HOSTILE) > 1
    assert browser.execute_script("return document.querySelectorAll('script, b').length") == 0
    exported = tmp_path / "shown" / "export"
    pdf = (exported / "accuracy.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert "<svg" in (exported / "slot-pull.svg").read_text()
    with (exported / "items.csv").open(newline="") as file:
        lines = list(csv.DictReader(file))
    assert lines and all(line["input"].startswith("Ticket: =1+1") for line in lines)
    assert {line["label"] for line in lines} <= {"'=1+1", "<b>$x^$", "'@c"}


@pytest.mark.slow
@pytest.mark.figures
@pytest.mark.parametrize(
    "changes",
    [
        {"items": {"count": 1}},
        {"examples": {"sets": 1, "shots": 0}},
        {"examples": {"shots": [1, 3]}, "orders": "forward", "zero_shot": False},
        {"prompt": {"chat": True}, "placements": ["user-start", "turns"], "orders": "latin"},
    ],
)
def test_unusual_designs_get_a_page(bench, browser, changes):
    out = bench.run("--verify", "none", **changes)
    text = open_page(browser, out / "report.html")
    assert "nan" not in text.lower().replace("provenance", "")


def test_shot_count_and_placement_are_not_pooled_with_order(bench):
    changes = {"prompt": {"chat": True}, "placements": ["user-start", "user-end"]}
    out = bench.run("--verify", "none", examples={"shots": [2, 3]}, **changes)
    analysis = read_json(out / "analysis.json")
    assert [each["orders"] for each in analysis["sets"].values()] == [2] * 8
    assert [each["level"] for each in analysis["factors"]["shots"]] == [2, 3, 0]
    assert (
        analysis["factors"]["shots"][-1]["interval"] == analysis["conditions"]["zero"]["interval"]
    )
    assert len(analysis["variance"]) == 4


@pytest.mark.slow
@pytest.mark.figures
def test_good_orders_carry_over_to_the_same_model(bench):
    write_lines(bench.folder / "items.jsonl", tickets("items"))
    design = {"items": {"count": 40}, "orders": "all", "scoring": {"verify": "none"}}
    first, same = bench.run(**design), bench.run(**design)
    other = bench.run(
        model={"id": str(save_model(bench.folder / "m", tiny_model(seed=1)))}, **design
    )
    shotorder("report", first, same, other)
    pairs = read_json(first / "analysis.json")["transfer"]
    assert pairs[0]["rank_correlation"] == pytest.approx(1) and len(pairs) == 6
    assert pairs[1]["rank_correlation"] != pytest.approx(1)
    assert "Do good orders carry over?" in (first / "report.html").read_text()
    assert (pairs[1]["source"], pairs[1]["target"]) == ("run 1 (run1)", "run 3 (run3)")
    assert "same items" in shotorder("report", first, bench.run()).stdout
    assert read_json(first / "analysis.json")["transfer"] == []


def test_report_refuses_smoke_runs_and_changed_records(bench):
    assert "smoke run" in shotorder("report", bench.run("--smoke"), code=2).stderr
    out = bench.run()
    (out / "records.jsonl").write_text((out / "records.jsonl").read_text()[:-1])
    assert "changed after the run" in shotorder("report", out, code=2).stderr


def test_report_needs_neither_torch_nor_the_data(tmp_path):
    run = shutil.copytree(ROOT / "examples" / "reference-run", tmp_path / "run")
    command = [sys.executable, "-X", "importtime", "-m", "shotorder", "report", run]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "matplotlib" in imported and not imported & {"torch", "transformers", "datasets"}


def with_tone(sets="AB", tones=("plain", "polite")):
    """Results with a factor that the package doesn't know. Politeness gets 16 more of 40 right."""
    conditions = [Condition(name=f"bare_{tone}", shots=0, tone=tone) for tone in tones]
    contrasts = [tuple(f"bare_{tone}" for tone in tones)] if len(tones) == 2 else []
    for name, tone in product(sets, tones):
        for order, slots in (("forward", [1, 2]), ("reverse", [2, 1])):
            shown = {"examples": [f"{name}{n}" for n in slots], "labels": [n - 1 for n in slots]}
            levels = {"set": name, "shots": 2, "order": order, "tone": tone}
            group = f"{name}_{tone}"
            conditions.append(Condition(name=f"{group}_{order}", group=group, **shown, **levels))
    if sets and len(tones) == 2:
        contrasts += [
            ("bare_plain", "A_plain_forward"),
            ("A_plain_forward", "A_plain_reverse"),
            ("A_plain_forward", "A_polite_forward"),
        ]
    plan, items, gold = RunFolder(REFERENCE).plan(), list(range(40)), np.arange(40) % 2
    changes = {"conditions": conditions, "contrasts": contrasts, "items": items}
    plan = plan.model_copy(update=changes | {"factors": [*plan.factors, "tone"]})
    right = [{"plain": 12, "polite": 28}[each.levels["tone"]] for each in conditions]
    gains = [{None: 0, "forward": 2, "reverse": 6}[x.levels.get("order")] for x in conditions]
    predictions = np.where(np.arange(40) < np.add(right, gains)[:, None], gold, 1 - gold)
    scores = np.log(np.where(predictions[..., None] == [0, 1], 0.8, 0.2))
    return results_of(plan, predictions, gold, scores)


def reported(results, out, monkeypatch):
    monkeypatch.setattr("shotorder.report.write.read_parts", lambda _: [results])
    write_report([RunFolder(REFERENCE)], out, export=True)
    return read_json(out / "analysis.json")


def test_a_new_factor_reaches_the_analysis_findings_and_tables(tmp_path, monkeypatch):
    analysis = reported(with_tone(), tmp_path, monkeypatch)
    assert [x["factor"] for x in analysis["contrasts"]] == ["tone", "examples", "order", "tone"]
    plain, polite = analysis["factors"]["tone"]
    assert (plain["level"], plain["conditions"], polite["level"]) == ("plain", 5, "polite")
    assert "delta" not in plain and polite["delta"] == pytest.approx(16 / 40)
    strata = [(x["shots"], x["tone"], x["sets"]) for x in analysis["variance"]]
    assert strata == [(2, "plain", 2), (2, "polite", 2)]
    by_pattern = [(x["tone"], x["pattern"], x["accuracy"]) for x in analysis["label_bias"]]
    assert by_pattern[1:3] == [("plain", [1, 0], 18 / 40), ("polite", [0, 1], 30 / 40)]
    assert analysis["remedies"]["raw"]["conditions"] == 8
    assert "tone changes accuracy" in " ".join(analysis["findings"]["real"])
    assert "Shot count, placement and tone" in (tmp_path / "report.html").read_text()
    for table, column in (("variance", "tone"), ("label-bias", "tone"), ("factors", "level")):
        with (tmp_path / "export" / f"{table}.csv").open(newline="") as file:
            assert {"plain", "polite"} <= {row[column] for row in csv.DictReader(file)}


@pytest.mark.figures
def test_several_zero_shot_conditions_alone_are_all_analysed(tmp_path, monkeypatch):
    analysis = reported(with_tone(sets=""), tmp_path, monkeypatch)
    assert analysis["remedies"]["raw"]["mean"] == pytest.approx(20 / 40)
    assert analysis["selection"]["best"] == "bare_polite"
    assert "from 30.0% with plain to 70.0% with polite" in " ".join(analysis["findings"]["real"])
    assert "bare_polite" in (tmp_path / "export" / "accuracy.svg").read_text()


def test_transfer_matches_conditions_on_a_new_factor():
    both, plain, polite = with_tone(), with_tone(tones=["plain"]), with_tone(tones=["polite"])
    assert transfer(both, polite, "", "").orders == 4
    with pytest.raises(InputError, match="in common"):
        transfer(plain, polite, "", "")
