"""Whatever a report reads has been audited, and every command reads a file in the same way."""

import json
import random
import re
import shutil

import pytest
from helpers import (
    HOSTED,
    ROOT,
    Bench,
    read_json,
    read_lines,
    reseal,
    shotorder,
    tickets,
    write_lines,
)
from mutations import changed, changes

import shotorder as api
from shotorder.data.files import Access
from shotorder.errors import InputError
from shotorder.hashing import sha256_file
from shotorder.run.opening import open_study
from shotorder.run.options import Observer, Options
from shotorder.run.study import run_study
from shotorder.store import parsing
from shotorder.store.folder import RunFolder

STORED = ROOT / "tests" / "stored" / "format-1"
NOISE = {
    "dtype": "float32",
    "records": 20,
    "largest_gap": 0.5,
    "mean_gap": 0.1,
    "changed_predictions": 9,
}


@pytest.fixture(scope="module")
def original(tmp_path_factory, model_folder):
    """`run1` has a confirmation, `run2` has probes, and `run3` is in 16 bits."""
    bench = Bench(tmp_path_factory.mktemp("evidence"), model_folder)
    out = bench.run("--verify", 2, items={"count": 8, "reserve": 4})
    shotorder("confirm", out, "--verify", "none")
    bench.run("--verify", "none", probes=["content-free", "pool"], probing={"pool_rows": 3})
    bench.run("--verify", "none", model={"dtype": "bfloat16"})
    return bench.folder


@pytest.fixture
def runs(original, tmp_path):
    return shutil.copytree(original, tmp_path / "runs")


def edit(run, name, change):
    """Change a document, or a list of lines, and update every hash of it."""
    if name.endswith(".jsonl"):
        lines = read_lines(run / name)
        change(lines)
        write_lines(run / name, lines)
    else:
        document = read_json(run / name)
        change(document)
        (run / name).write_text(json.dumps(document))
    reseal(run)
    if name == "plan.json" and run.name == "confirm-1":
        digest = sha256_file(run / name)
        edit(
            run.parent, "manifest.json", lambda m: m["reserved_uses"][0].update(plan_sha256=digest)
        )


def add_file(run, source):
    shutil.copy(source, run)
    edit(run, "manifest.json", lambda m: m["sha256"].update({source.name: ""}))


def failure(run, *flags):
    return shotorder("audit", run, *flags, code=1).stdout


def refusal(*command):
    return " ".join(shotorder(*command, code=2).stderr.split())


@pytest.mark.slow
@pytest.mark.parametrize("key", ["gold", "prediction"])
def test_a_number_in_quotes_is_refused_by_every_reader(runs, key):
    def quote(records):
        for record in records:
            if record["condition"] == "A_reverse":
                record[key] = str(record[key])

    run = runs / "run1"
    edit(run, "records.jsonl", quote)
    expected = f"records.jsonl, line 17: {key} is '"
    assert expected in failure(run, "--rescore", 40)
    assert expected in refusal("report", run)
    assert expected in refusal("confirm", run)
    with pytest.raises(InputError, match=expected):
        api.read_run(run).table()


@pytest.mark.parametrize("run_format", ["current", "first"])
@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("records.jsonl", '"gold": ', '"gold": 0, "gold": ', "'gold' appears twice"),
        ("records.jsonl", '"gold": ', '"gold" : 0, "gold": ', "'gold' appears twice"),
        ("records.jsonl", '"near_tie": false', '"near_tie": 0', "near_tie is 0"),
        ("records.jsonl", '"near_tie": false', '"near_tie": "false"', "near_tie is 'false'"),
        ("records.jsonl", ', "scores"', '.0, "scores"', "prediction is "),
        ("records.jsonl", "]]}", ']], "score": null}', "score: shotorder writes no such key"),
        ("records.jsonl", '"scores": [', '"scores": [NaN, ', "no finite number"),
        ("manifest.json", '"resumes": 0,', "", "resumes: this key is required"),
        ("manifest.json", '"resumes": 0', '"resumes": false', "resumes is False"),
        ("manifest.json", '"cores": ', '"cores": 1e999, "x": ', "no finite number"),
        ("manifest.json", '"harness_task": null,', "", "harness_task: this key is required"),
        ("plan.json", '"zero_shot": true', '"zero_shot": "yes"', "study.zero_shot is 'yes'"),
        ("plan.json", '"zero_shot": true,', "", "study.zero_shot: this key is required"),
        ("plan.json", '"dropped": []', '"dropped": [1], "dropped": []', "appears twice"),
        ("summary.json", ',\n      "correct"', '.0, "correct"', "conditions.zero.n is "),
    ],
)
@pytest.mark.slow
def test_a_file_has_one_reading(runs, run_format, name, old, new, expected):
    run = runs / "run2"
    if run_format == "first":
        run = shutil.copytree(STORED, runs / "stored") / "task"
    text = (run / name).read_text()
    assert old in text
    (run / name).write_text(text.replace(old, new, 1))
    if name != "manifest.json":
        reseal(run)
    assert expected in refusal("report", run)
    if run_format == "current":
        assert expected in failure(run)


def test_another_layout_of_the_same_json_is_read(runs):
    run = runs / "run1"
    lines = [
        json.dumps(x, sort_keys=True, separators=(",", " : "))
        for x in read_lines(run / "records.jsonl")
    ]
    (run / "records.jsonl").write_text("\n".join(lines) + "\n")
    edit(run, "manifest.json", lambda m: m.update(total_seconds=2))
    shotorder("audit", run)
    shotorder("report", run)


def test_check_reads_a_judges_score_strictly(judge):
    run = judge.run("--verify", "none")
    edit(run, "records.jsonl", lambda lines: lines[0].update(score=str(lines[0]["score"])))
    assert "score is '" in failure(run)
    assert "score is '" in refusal("check", run, "--min-items", 2)


def test_resuming_reads_saved_records_strictly(runs):
    run = runs / "run2"
    edit(run, "records.jsonl", lambda lines: lines[0].update(gold=str(lines[0]["gold"])))
    edit(run, "manifest.json", lambda m: m.update(status="interrupted"))
    assert "line 1: gold is '" in refusal("run", "--resume", "--out", run)


def test_probes_that_the_plan_never_asked_for(runs):
    run = runs / "run1"
    add_file(run, runs / "run2" / "probes.jsonl")
    assert "probes.jsonl: the plan asks for no such file" in failure(run)
    assert "probes.jsonl: the plan asks for no such file" in refusal("report", run)


def test_generated_probes_that_the_plan_never_asked_for(runs):
    run, source = runs / "run2", runs / "generated-probes.json"
    source.write_text(json.dumps({"format": 1, "samples": {}, "probes": {}}))
    add_file(run, source)
    assert "generated-probes.json: the plan asks for no such file" in failure(run)


def test_a_report_needs_exactly_the_plans_probes(runs):
    run = runs / "run2"
    last = read_lines(run / "probes.jsonl")[-1]
    edit(run, "probes.jsonl", lambda lines: lines.pop())
    assert "lacks records of probes" in refusal("report", run)
    edit(run, "probes.jsonl", lambda lines: lines.append(last | {"item": "generated:0"}))
    assert "line 30 is no record of the plan" in refusal("report", run)


@pytest.mark.parametrize("name", ["records.jsonl", "probes.jsonl"])
def test_records_are_in_the_plans_order(runs, name):
    edit(runs / "run2", name, lambda lines: lines.reverse())
    assert f"{name}: the lines aren't the plan's records in" in failure(runs / "run2")


@pytest.mark.parametrize(
    ("key", "value"),
    [("noise", NOISE), ("calls", {"answers": 40, "failures": {"refused": 30}})],
)
def test_invented_figures_of_a_scored_run(runs, key, value):
    run = runs / "run1"
    edit(run, "manifest.json", lambda m: m.update({key: value}))
    assert f"manifest.json: it has `{key}`" in failure(run)
    assert f"it has `{key}`" in refusal("report", run)


def test_invented_noise_of_a_written_run(judge, endpoint):
    run = judge.run(model=HOSTED)
    edit(run, "manifest.json", lambda m: m.update(noise=NOISE))
    assert "manifest.json: it has `noise`" in failure(run)


@pytest.mark.parametrize(
    ("part", "change", "expected"),
    [
        ("engine", {"used": "vllm"}, "engine.used is 'vllm'"),
        ("verification", {"task": "sst2"}, "verification.task is 'sst2'"),
        ("verification", {"finished_prompts": ["zero"]}, "finished_prompts is ['zero']"),
    ],
)
def test_altered_account_of_the_checks(runs, part, change, expected):
    edit(runs / "run1", "manifest.json", lambda m: m[part].update(change))
    assert expected in failure(runs / "run1")


def test_a_shorter_context_than_the_models_cannot_be_claimed(runs):
    edit(runs / "run2", "plan.json", lambda plan: plan["tokenization"].update(max_tokens=900))
    assert "max_tokens is 900, but should be 1024" in failure(runs / "run2")


def shift_scores(records):
    for record in records:
        for choice, logprobs in enumerate(record["logprobs"]):
            logprobs[0] -= 20
            record["scores"][choice] -= 20


def test_inflated_noise_is_said_to_be_a_claim_and_does_not_defeat_rescoring(runs):
    def inflate(manifest):
        manifest["noise"]["largest_gap"], manifest["verification"]["tolerance"] = 25.0, 100.0

    run = runs / "run3"
    assert "Rounding noise (as stated)" in (run / "report.html").read_text()
    edit(run, "manifest.json", inflate)
    edit(run, "records.jsonl", shift_scores)
    assert "but the model gives" in failure(run, "--rescore", 1)
    assert "noise is as the run states it" in shotorder("audit", run).stdout


def test_a_confirmations_records_are_audited_with_its_run(runs):
    def all_right(records):
        for record in records:
            record["gold"] = record["prediction"]

    edit(runs / "run1" / "confirm-1", "records.jsonl", all_right)
    assert "confirm-1/records.jsonl, condition " in failure(runs / "run1")


def test_rescoring_covers_a_confirmation(runs):
    edit(runs / "run1" / "confirm-1", "records.jsonl", shift_scores)
    assert "confirm-1: Rebuilt 8 records" in shotorder("audit", runs / "run1").stdout
    assert "confirm-1/records.jsonl" in failure(runs / "run1", "--rescore", 1)


def test_a_confirmations_result_cannot_be_hidden_by_its_status(runs):
    edit(runs / "run1" / "confirm-1", "manifest.json", lambda m: m.update(status="interrupted"))
    assert "confirm-1/manifest.json: the run is not complete" in failure(runs / "run1")
    (runs / "run1" / "confirm-1" / "summary.json").unlink()
    assert "confirm-1 is unfinished" in shotorder("audit", runs / "run1").stdout


def test_a_confirmation_cannot_be_kept_from_the_audit_by_its_path(runs):
    edit(runs / "run1", "manifest.json", lambda m: m["reserved_uses"][0].update(folder="x/kept"))
    (runs / "run1" / "confirm-1").rename(runs / "run1" / "kept")
    assert "no confirmation's folder" in failure(runs / "run1")
    assert "no confirmation's folder" in refusal("report", runs / "run1")


@pytest.mark.parametrize("rule", ["accuracy", "global-entropy", "local-entropy"])
def test_a_choice_follows_from_the_rule_that_it_names(runs, rule):
    run = runs / "run1"
    shutil.rmtree(run / "confirm-1")
    edit(run, "manifest.json", lambda m: m.update(reserved_uses=[]))
    analysis = read_json(run / "analysis.json")
    merits = {name: x["correct"] for name, x in analysis["conditions"].items()}
    if rule != "accuracy":
        sets = analysis["ranking"]["items"][rule.replace("-", "_")]["sets"]
        merits, rule = sets["A"]["entropy"] | sets["B"]["entropy"], f"{rule} (items)"
    shotorder("confirm", run, "--choose", min(merits, key=merits.get), "--verify", "none")
    shotorder("confirm", run, "--by", rule.split()[0], "--verify", "none")
    shotorder("audit", run)
    edit(run / "confirm-1", "plan.json", lambda plan: plan["confirmation"].update(chosen_by=rule))
    assert f"which is not the best by {rule}" in failure(run)


def test_zero_shot_is_a_candidate(bench, endpoint):
    team = {row["ticket"]: row["team"] for row in tickets("items")}

    def answer(messages):
        *examples, asked = re.findall("Ticket: (.*)", messages[-1]["content"])
        return "none" if examples else team[asked]

    endpoint.answer = answer
    hosted = {"model": HOSTED, "prompt": {"choices": None}, "scoring": None}
    study = open_study(bench.study(**hosted), Access())
    run = run_study(study, Options(out=bench.new_out()), Observer()).path
    shotorder("confirm", run, "--choose", "A_forward")
    shotorder("confirm", run)
    assert read_json(run / "confirm-2" / "plan.json")["confirmation"]["choice"] == "zero"
    shotorder("audit", run)
    edit(run / "confirm-1", "plan.json", lambda p: p["confirmation"].update(chosen_by="accuracy"))
    assert "which is not the best by accuracy" in failure(run)


@pytest.mark.parametrize("name", ["scored", "judge", "written", "local-written"])
@pytest.mark.parametrize("run_format", [1, 2, 3])
def test_the_short_cut_for_records_reads_what_the_full_parse_does(monkeypatch, name, run_format):
    def outcome(line):
        try:
            return repr(parsing.parse(kind, line, "here").model_dump())
        except InputError as error:
            return str(error)

    run, rng = STORED / name, random.Random(name)
    kind = RunFolder(run).plan().record_type
    record = read_lines(run / "records.jsonl")[-1] | {"format": run_format}
    text = json.dumps(record)
    assert parsing._sound_record(kind, text.encode())
    texts = [json.dumps(changed(record, path, new)) for path, *_, new in changes(record, rng)]
    texts += [text.replace(key, f"{key} null, {key}", 1) for key in re.findall(r'"\w+":', text)]
    lines = [each.encode() for each in (text, *texts)]
    quickly = list(map(outcome, lines))
    monkeypatch.setattr(parsing, "_sound_record", lambda *_: None)
    assert quickly == list(map(outcome, lines))


def test_a_confirmations_replies_cannot_be_hidden_from_the_audit(bench, endpoint):
    endpoint.answer = lambda _: "billing"
    run = bench.run(model=HOSTED, generation={"max_tokens": 8}, scoring=None)
    shotorder("confirm", run)
    private = ["--private", f"{run}-private"]
    assert "confirm-1: Parsed" in shotorder("audit", run, *private).stdout
    for named, expected in ((None, "private_folder is null"), ("../gone", "must be at")):
        edit(run / "confirm-1", "manifest.json", lambda m, x=named: m.update(private_folder=x))
        said = failure(run, *private)
        assert "confirm-1/manifest.json: its replies can't be checked" in said and expected in said
