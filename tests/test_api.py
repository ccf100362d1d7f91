import pytest
from helpers import prompts_of

import shotorder


def test_load_resolve_run_and_read(bench):
    study = shotorder.load_study(bench.study())
    item, out = study.items[0], bench.new_out()
    examples = study.examples(item, "A_reverse")
    assert [example.answer for example in examples] == ["account", "shipping", "billing"]
    assert study.examples(item, "zero") == []
    run = study.run(out, private=f"{out}-private", verify=2)
    assert prompts_of(out)["A_reverse", item] == study.prompt(item, "A_reverse")
    rows = shotorder.read_run(run.path).table().to_pylist()
    own = [row for row in rows if row["condition"] == "A_reverse"]
    assert len(rows) == len(study.conditions) * len(study.items)
    assert (own[0]["order"], own[0]["shots"]) == ("reverse", 3)
    assert own[0]["examples"] == [example.id for example in examples]
    assert sum(row["correct"] for row in own) == run.summary()["conditions"]["A_reverse"]["correct"]


def test_a_dict_is_read_as_its_file_would_be(bench, monkeypatch):
    monkeypatch.chdir(bench.folder)
    keys = bench.base() | {"name": "<b>mine</b>", "model": bench.model, "orders": ("forward",)}
    ours = shotorder.load_study(keys)
    theirs = shotorder.load_study(bench.study(orders="forward"))
    assert (ours.items, ours.conditions) == (theirs.items, theirs.conditions)
    assert ours.prompt(ours.items[0], "B_forward") == theirs.prompt(ours.items[0], "B_forward")
    shown = ours.run(bench.new_out(), verify="none")._repr_html_()
    assert "&lt;b&gt;mine" in shown and "<td>B_forward</td>" in shown
    with pytest.raises(shotorder.InputError, match="orders"):
        shotorder.load_study(keys | {"orders": "sideways"})
    with pytest.raises(shotorder.InputError, match="A study holds text"):
        shotorder.load_study(keys | {"orders": object()})


def test_errors_are_typed(bench):
    study = shotorder.load_study(bench.study())
    with pytest.raises(shotorder.InputError, match="Did you mean"):
        study.examples(study.items[0], "A_forwards")
    with pytest.raises(shotorder.InputError, match="a smoke run"):
        shotorder.read_run(bench.run("--smoke"))
    out = bench.run()
    (out / "records.jsonl").write_text("")
    with pytest.raises(shotorder.InputError, match="changed after the run"):
        shotorder.read_run(out)
