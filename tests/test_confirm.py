"""Reserved items are scored for one frozen choice, and every use is on record."""

import json
import shutil

from helpers import read_json, read_lines, shotorder

from shotorder.backends.local.shared import Shared


def confirm(out, *flags, code=0):
    return " ".join(shotorder("confirm", out, *flags, code=code).output.split())


def test_first_use_is_held_out_and_the_second_is_not(bench):
    out = bench.run(items={"reserve": 5}, orders="all")
    assert "On the held-out items, A_reverse differs from A_forward" in confirm(
        out, "--choose", "A_reverse"
    )
    records = read_lines(out / "confirm-1" / "records.jsonl")
    assert [each["item"] for each in records] == read_json(out / "plan.json")["reserved"] * 2
    assert "no longer held out (use 2)" in confirm(out, "--by", "local-entropy")
    assert "no longer held out" in (out / "report.html").read_text()
    for folder in (out, out / "confirm-1", out / "confirm-2"):
        shotorder("audit", "--out", folder)

    manifest = read_json(out / "manifest.json")
    (out / "manifest.json").write_text(json.dumps(manifest | {"reserved_uses": []}))
    assert "doesn't record the use" in shotorder("audit", "--out", out, code=1).stdout


def test_default_choice_is_the_most_accurate_condition(bench):
    out = bench.run(orders="all")
    confirm(out)
    correct = {k: v["correct"] for k, v in read_json(out / "summary.json")["conditions"].items()}
    chosen = read_json(out / "confirm-1" / "plan.json")["confirmation"]["choice"]
    assert correct[chosen] == max(correct.values())


def test_an_abandoned_use_and_one_in_a_run_beside_it_both_count(bench, monkeypatch):
    out, again = bench.run(), bench.run()
    with monkeypatch.context() as patch:
        patch.setattr(Shared, "score", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        confirm(out, code=130)
    shutil.rmtree(out / "confirm-1")
    assert "no longer held out (use 2)" in confirm(again)
    assert "no longer held out (use 3)" in confirm(out)


def test_refusals_use_nothing_up(bench):
    assert "no reserved items" in confirm(bench.run(items={"reserve": 0}), code=2)
    out = bench.run()
    assert "Did you mean" in confirm(out, "--choose", "A_revers", code=2)
    assert "another condition" in confirm(out, "--choose", "zero", "--baseline", "zero", code=2)
    assert read_json(out / "manifest.json")["reserved_uses"] == []
