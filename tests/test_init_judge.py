"""`init --judge`: from graded rows and a prompt file to a study that sends that prompt."""

import json

import pytest
import yaml
from helpers import read_json, read_lines, replies, shotorder, write_lines

ASK = "Grade this from 1 to 5, in 2-3 sentences {# kindly #}.\n\n"
ASK += '  Reply: %s\nAs {"why": "", "score": 0}'
ROWS = [{"reply": x["reply"], "why": x["reason"], "score": x["helpfulness"]} for x in replies()]


def init(folder, prompt, *flags, rows=ROWS, name="judge.txt", code=0):
    write_lines(folder / "graded.jsonl", rows)
    (folder / name).write_bytes(prompt if isinstance(prompt, bytes) else prompt.encode())
    files = [folder / "graded.jsonl", "--judge", folder / name, "--out", folder / "study.yaml"]
    done = shotorder("init", *files, *flags, code=code)
    return done.stderr if code else done.stdout


def run(folder, endpoint, reply):
    """The scores, and the messages of a zero-shot and of a few-shot call."""
    endpoint.answer = lambda _: reply
    study = yaml.safe_load((folder / "study.yaml").read_text())
    (folder / "small.yaml").write_text(yaml.safe_dump(study | {"items": {"count": 1}}))
    where = ["--out", folder / "run", "--private", folder / "private"]
    said = shotorder("run", folder / "small.yaml", *where).output
    assert "Warning" not in said
    cautions = read_json(folder / "run" / "plan.json").get("cautions", [])
    assert [(x["kind"], x["count"], x["of"]) for x in cautions] in ([], [("skipped-rows", 1, 60)])
    shotorder("audit", *where)
    records = read_lines(folder / "run" / "records.jsonl")
    sent = sorted((request["messages"] for request in endpoint.requests), key=lambda x: len(str(x)))
    return {each["answers"][0]["score"] for each in records}, records[0]["item"], sent[0], sent[-1]


@pytest.mark.parametrize(
    "saved",
    [
        ASK % "{{ Reply }}" + "\n",
        (ASK % "${reply}").replace("\n", "\r\n").encode("utf-16"),
        ASK.replace("{", "{{").replace("}", "}}") % "{reply}",
    ],
    ids=["jinja", "shell", "format"],
)
def test_zero_shot_is_the_prompt_word_for_word(tmp_path, endpoint, saved):
    assert "1 to 5, as the prompt says" in init(tmp_path, saved, "--hosted")
    scores, item, zero, few = run(tmp_path, endpoint, '{"why": "2 faults", "score": 4}')
    assert scores == {4}
    assert zero == [{"role": "user", "content": ASK % ROWS[item]["reply"]}]
    shown = next(row for row in ROWS if few[0]["content"] == ASK % row["reply"])
    assert json.loads(few[1]["content"]) == {"why": shown["why"], "score": int(shown["score"])}


def test_examples_stand_where_a_file_of_messages_says(tmp_path, endpoint):
    system = "Rate it as [[grade]].\n{{examples}}"
    turns = [{"role": "system", "content": system}, {"role": "user", "content": "{{item.reply}}"}]
    rows = [row | {"score": 1 + int(row["score"]) * 2 / 3} for row in ROWS]
    said = init(tmp_path, json.dumps(turns), "--hosted", rows=rows, name="judge.json")
    assert "rounded in examples only" in said
    scores, item, _, few = run(tmp_path, endpoint, "It has 2 faults. [[4]]")
    assert scores == {4} and few[0]["content"].count("\nGrade: [[") == 4
    assert few[1] == {"role": "user", "content": rows[item]["reply"]}


@pytest.mark.parametrize(
    ("words", "prompt", "reply"),
    [
        (["FAIL", "PASS"], "Say PASS or FAIL.", "PASS"),
        ([False, True], 'Say {"pass": true}, or false.', '{"pass": true}'),
        (["a", "b"], "Put a or b in <verdict> tags.", "Not a. <verdict>b</verdict>"),
    ],
)
def test_a_prompt_with_no_places_comes_before_the_rows(tmp_path, endpoint, words, prompt, reply):
    rows = [{"reply": x["reply"], "verdict": words[n % 2]} for n, x in enumerate(ROWS)]
    rows[0]["verdict"], rows[1]["verdict"] = "N/A", None
    init(tmp_path, prompt, "--hosted", rows=rows)
    scores, item, zero, _ = run(tmp_path, endpoint, reply)
    assert scores == {1}
    assert [each["content"] for each in zero] == [prompt, f"Reply: {rows[item]['reply']}"]


def test_a_local_judge_can_be_planned_as_written(judge):
    init(judge.folder, "From 1 to 10: {reply}", "--model", judge.model)
    study = yaml.safe_load((judge.folder / "study.yaml").read_text())
    assert study["judge"]["criteria"][0]["scale"] == {"min": 1, "max": 10}
    shotorder("run", judge.folder / "study.yaml", "--plan-only", "--out", judge.new_out())


@pytest.mark.parametrize(
    ("prompt", "changes", "expected"),
    [
        ("{{replies}}", {}, "names no column of the data. Did you mean"),
        ("Grade {output}", {}, "'{output}' names no column"),
        ("{reply} for {question}", {}, "'{question}' names no column"),
        ("{% for x in shots %}{% endfor %}", {}, "Jinja statement"),
        ("{{examples}}", {}, "no place for the item"),
        ("{{reply}} {{examples}} {{examples}}", {}, "exactly one place for the examples"),
        (" ", {}, "is empty"),
        (b"caf\xe9", {}, "not UTF-8"),
        ("{{reply}}", {"rating": 3}, "with --label"),
        ("{{reply}}", {"score": "good"}, "most grades are numbers, but not 'good'"),
    ],
)
def test_what_cant_be_carried_over_is_refused(tmp_path, prompt, changes, expected):
    assert expected in init(tmp_path, prompt, rows=[ROWS[0] | changes, *ROWS[1:]], code=2)
    assert not (tmp_path / "study.yaml").exists()


def test_the_judge_is_never_shown_peoples_grade(tmp_path):
    assert "mustn't see it" in init(tmp_path, "{{reply}} {{score}}", "--label", "score", code=2)
