"""Written answers: question answering, local models and a real server."""

from pathlib import Path

import pytest
from helpers import HOSTED, SMOL, read_json, read_lines, shotorder, write_lines

import shotorder as api

CAPITALS = {"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Japan": "Tokyo"}
POOL = {"Germany": "Berlin", "Egypt": "Cairo", "Peru": "Lima"}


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


@pytest.mark.slow
def test_a_local_model_answers_questions(bench):
    study = capitals(bench, model={"id": SMOL}, generation={"max_tokens": 8}, zero_shot=False)
    said = shotorder("run", bench.study(**study), "--out", out := bench.new_out(), "-v").stdout
    assert read_json(out / "summary.json")["conditions"]["A_forward"]["correct"] == 4
    assert "(tree path)" in said
    shotorder("audit", out)


def test_local_sampling_is_seeded_and_a_cut_off_reply_is_no_score(judge):
    settings = {"generation": {"max_tokens": 4, "temperature": 1}, "prompt": {"chat": True}}
    outs = [judge.new_out() for _ in range(2)]
    for out in outs:
        said = shotorder("run", judge.study(**settings), "--out", out, code=2).stderr
        assert "Raise generation.max_tokens from 4" in said
        shotorder("run", "--resume", "--out", out)
        shotorder("audit", "--out", out, "--private", f"{out}-private")
    first, second = (read_lines(Path(f"{out}-private") / "replies.jsonl") for out in outs)
    assert first == second and len({each["text"] for each in first}) > 5
    assert {x["score"] for r in read_lines(outs[0] / "records.jsonl") for x in r["answers"]} == {
        None
    }
    assert "Nothing is left to compare" in shotorder("check", outs[0], code=1).stdout


@pytest.mark.slow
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
