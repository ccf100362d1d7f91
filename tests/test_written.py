"""Written answers: reading them, question answering, local models and a real server."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import HELPFUL, HOSTED, POLITE, read_json, read_lines, shotorder, write_lines
from hypothesis import given, settings
from hypothesis import strategies as st

import shotorder as api
from shotorder.audit import judges as audited_judges
from shotorder.audit import replies as audited
from shotorder.data.files import Access
from shotorder.data.resources import Resources
from shotorder.prompts import replies
from shotorder.prompts.rubric import Rubric
from shotorder.study.load import parse_study

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = {"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Japan": "Tokyo"}
POOL = {"Germany": "Berlin", "Egypt": "Cairo", "Peru": "Lima"}
JUDGED = parse_study(
    {
        "model": HOSTED,
        "data": {"pool": "x", "items": "x"},
        "prompt": {"template": "{{x}}"},
        "judge": {"criteria": [HELPFUL, POLITE]},
    },
    "test",
)
RUBRIC = Rubric(Resources(JUDGED, Path(), Access()))
GRADED = {x.name: audited_judges._graded(x, JUDGED, JUDGED.judge) for x in JUDGED.judge.criteria}


def grade(reply, criterion):
    position = replies.grade_in(reply, RUBRIC, criterion)
    assert audited.read_grade(reply, criterion, GRADED, False) == position
    return None if position is None else RUBRIC.criteria[criterion].answers[position]


@pytest.mark.parametrize(
    "reply", ["4", " 4.0\nFine.", "**Grade: 4**", "4/5", "4 out of 5", "4. It helps.", "4 - fine"]
)
def test_readable_grades(reply):
    assert grade(reply, "helpfulness") == "4"


@pytest.mark.parametrize(
    "reply", ["4/10", "3 or 4", "3-4", "3 - 4", "4.5", "4,5", "-4", "2 things are wrong", "Not 4"]
)
def test_what_could_mean_two_things_is_no_grade(reply):
    assert grade(reply, "helpfulness") is None


def test_verdicts():
    said = ["met.", "Not met", "UNMET: rude", "Cannot assess", "Metal", "MET or UNMET"]
    expected = ["MET", "UNMET", "UNMET", "CANNOT_ASSESS", None, None]
    assert [grade(each, "polite") for each in said] == expected


PIECES = [*"145.,:/-)*\n a!", " or ", "met", "UN", "not ", "Grade: ", " out of ", ". ", "The "]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
def test_the_audit_reads_any_reply_as_the_run_does(reply):
    assert grade(reply, "helpfulness") is None or grade(reply, "polite") is None
    assert audited.read_answer(reply) == replies.normalised_answer(reply)


def test_normalising_keeps_different_numbers_apart():
    assert replies.normalised_answer(" The  Hague!\nMore.") == "hague"
    assert len({replies.normalised_answer(x) for x in ("15", "1.5", "-15", "1/5", "1:5")}) == 5


def capitals(bench, **changes):
    for name, rows in (("pool", POOL), ("items", CAPITALS)):
        write_lines(
            bench.folder / f"{name}.jsonl",
            [{"country": key, "capital": [value, f"{value} City"]} for key, value in rows.items()],
        )
    return {
        "data": {"id": None, "label": "capital"},
        "prompt": {"template": "Country: {{country}}\nCapital:", "choices": None},
        "items": None,
        "examples": {"sets": {"A": [0, 1, 2]}, "shots": None},
        "scoring": None,
    } | changes


def test_flips_are_counted_on_the_normalised_answer(bench, endpoint):
    def answer(messages):
        text = messages[-1]["content"]
        right = CAPITALS[text.rpartition("Country: ")[2].split()[0]]
        if not text.startswith("Country: Peru"):
            return right
        return {"Paris": "The PARIS.", "Rome": "Milan", "Madrid": "Madrid City"}.get(right, right)

    endpoint.answer = answer
    out = bench.run(**capitals(bench, model=HOSTED, generation={"repeats": 2}))
    contrast = read_json(out / "summary.json")["contrasts"][-1]
    assert (contrast["b"], contrast["losses"], contrast["flipped"]) == ("A_reverse", 1, [1, 2])
    repeats = read_json(out / "analysis.json")["repeats"]
    assert (repeats["identical_prompts"], repeats["orders"]) == (0, 0.5)
    assert "Milan" not in "".join(path.read_text() for path in out.iterdir())
    assert api.read_run(out).table().num_rows == 3 * 4 * 2


def test_a_local_model_answers_questions(bench):
    study = capitals(bench, model={"id": SMOL}, generation={"max_tokens": 8}, zero_shot=False)
    summary = read_json(bench.run(**study) / "summary.json")
    assert summary["conditions"]["A_forward"]["correct"] == 4


def test_local_sampling_is_seeded_and_a_cut_off_reply_is_no_score(judge):
    settings = {"generation": {"max_tokens": 4, "temperature": 1}, "prompt": {"chat": True}}
    outs = [judge.run(**settings) for _ in range(2)]
    first, second = (read_lines(Path(f"{out}-private") / "replies.jsonl") for out in outs)
    assert first == second and len({each["text"] for each in first}) > 5
    assert {x["score"] for r in read_lines(outs[0] / "records.jsonl") for x in r["answers"]} == {
        None
    }
    assert "Nothing is left to compare" in shotorder("check", outs[0], code=1).stdout


@pytest.fixture
def real_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", "--host", "127.0.0.1"]
    command += ["--dtype", "float32"]  # Most processors are slow at the model's own bfloat16.
    log = tmp_path / "server.log"
    with log.open("w") as file:
        server = subprocess.Popen([*command, "--port", str(port)], stdout=file, stderr=file)
    try:
        while True:
            assert server.poll() is None, log.read_text()
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def test_a_judge_through_a_real_server(judge, real_server):
    out = judge.run(
        *("--endpoint", real_server),
        model=HOSTED | {"id": SMOL},
        generation={"max_tokens": 16},
        items={"count": 2},
        examples={"sets": 1, "shots": 5},
        placements="turns",
        zero_shot=False,
    )
    answers = [each["answers"][0] for each in read_lines(out / "records.jsonl")]
    scores = [each["score"] for each in answers if not each["failure"]]
    assert len(answers) == 4 and scores and set(scores) <= {1, 2, 3, 4, 5}
    # So small a model can miss the form three times, but the server must never be at fault.
    assert {each["failure"] for each in answers} <= {None, "unparseable", "cut-off"}
