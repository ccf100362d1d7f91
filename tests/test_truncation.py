"""A server that shortens prompts without a word stops the run, and an honest one never does."""

from pathlib import Path

import pytest
from helpers import HOSTED, SMOL, read_lines, shotorder, write_lines
from llama_server import serving
from mock_endpoint import completion, error, tokens_after_truncating, tokens_of

ENGLISH = "The parcel arrived late, although its tracking number said otherwise. "


def long_study(judge, text, **changes):
    """Six examples and three items, each of which shows `text`."""
    rows = [{"id": n, "reply": f"{n}. {text}", "helpfulness": 1 + n % 5} for n in range(20)]
    write_lines(judge.folder / "replies.jsonl", rows)
    return {"model": HOSTED, "examples": {"sets": 1, "shots": 6}} | changes


@pytest.mark.parametrize("placement", [None, "turns"])
@pytest.mark.parametrize(
    ("text", "context"),
    [(ENGLISH * 17, 2048), (ENGLISH * 60, 2048), (ENGLISH * 8, 400), ("包裹到得很晚。" * 60, 2048)],
    ids=["slightly", "mostly", "small", "chinese"],
)
def test_truncation_stops_the_run_and_keeps_no_reply(judge, endpoint, placement, text, context):
    def answer(messages):
        grade = "3" if tokens_of(messages) <= context else "1"
        return completion(grade, usage=(tokens_after_truncating(messages, context), 1))

    endpoint.answer = answer
    study, out = judge.study(**long_study(judge, text, placements=placement)), judge.new_out()
    assert "truncates prompts" in shotorder("run", study, "--out", out, code=2).stderr
    saved = read_lines(Path(f"{out}-private") / "replies.jsonl")
    assert [(each["call"], each["text"]) for each in saved] == [("zero", "3")] * 3
    context = 100_000
    shotorder("run", "--resume", "--out", out)
    assert {x["answers"][0]["score"] for x in read_lines(out / "records.jsonl")} == {3}


def uncached_tokens(messages, earlier):
    text = str(messages)
    shared = max(
        (n for n in range(0, len(text), 16) for x in earlier if x.startswith(text[:n])), default=0
    )
    return max(1, (len(text) - shared) // 4)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (ENGLISH * 20, lambda messages, _: tokens_of(messages)),
        ("包裹到得很晚。" * 200, lambda messages, _: len(str(messages)) // 3),
        ("- " * 500, lambda messages, _: len(str(messages).replace("- " * 16, "")) // 4),
        (ENGLISH * 20, uncached_tokens),
        (ENGLISH * 20, lambda *_: 10),
    ],
    ids=["long", "chinese", "repetitive", "cached", "constant"],
)
def test_an_honest_server_raises_no_alarm(judge, endpoint, text, count):
    def answer(messages):
        earlier = [str(each["messages"]) for each in endpoint.requests[:-1]]
        return completion("3", usage=(count(messages, earlier), 1))

    endpoint.answer = answer
    judge.run(**long_study(judge, text, placements="turns"))
    assert 9 < len(endpoint.requests) <= 9 + 4


def test_a_server_that_refuses_the_padded_prompt_cuts_nothing(judge, endpoint):
    def answer(messages):
        return error(400, "Too long") if "one two three" in str(messages) else "3"

    endpoint.answer = answer
    out = judge.run(**long_study(judge, ENGLISH * 20))
    assert {x["answers"][0]["score"] for x in read_lines(out / "records.jsonl")} == {3}


@pytest.mark.slow
def test_a_real_server_refuses_an_overlong_prompt_in_its_own_words(judge, llama_program, smol_gguf):
    study = judge.study(
        **long_study(judge, ENGLISH * 8, model=HOSTED | {"id": SMOL}, zero_shot=False)
    )
    with serving(llama_program, smol_gguf, judge.folder / "server.log", context=256) as address:
        said = shotorder("run", study, "--out", judge.new_out(), "--endpoint", address, code=2)
    assert "6 http-400" in said.stderr and "context size" in said.stderr
