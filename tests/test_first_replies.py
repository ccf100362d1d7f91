"""What a smoke run shows, and the stop after first replies that give no answer."""

import re

import pytest
import yaml
from helpers import HELPFUL, HOSTED, POLITE, read_json, read_lines, shotorder
from mock_endpoint import completion
from test_written import CAPITALS, capitals

LARGE = {"model": HOSTED, "items": {"count": 20}}


def stopped(bench, **changes):
    out = bench.new_out()
    return out, shotorder("run", bench.study(**changes), "--out", out, code=2).stderr


def suggested(said):
    return [yaml.safe_load(each) for each in re.findall("^  (extract: .+)", said, re.M)]


def capital_asked(messages):
    return CAPITALS[messages[0]["content"].rpartition("Country: ")[2].split()[0]]


def scores(out):
    return {each["answers"][0]["score"] for each in read_lines(out / "records.jsonl")}


@pytest.mark.parametrize(
    "reply",
    [
        '{"confidence": 2, "result": {"score": 4}}',
        "1. It is on topic.\n2. It is short.\nErrors: 1\n**Final grade:** 4",
        "<think>Maybe 2.</think>Of 3 points, 2 hold, so I give it [[4]] in all.",
        "It has 2 faults.\n<score>4</score>\nThanks!",
    ],
)
def test_the_suggested_extract_reads_the_replies(judge, endpoint, reply):
    endpoint.answer = lambda _: reply
    out, said = stopped(judge, **LARGE)
    assert "10 of the first 10" in said and repr(reply) in said and f"--reuse {out}" in said
    assert len(endpoint.requests) <= 4 * 3 + 10
    assert reply not in "".join(path.read_text() for path in out.iterdir())
    [generation] = suggested(said)
    assert scores(judge.run(model=HOSTED, generation=generation)) == {4}


def test_following_the_advice_asks_for_no_reply_twice(judge, endpoint):
    endpoint.answer = lambda _: '{"score": 4}'
    out, said = stopped(judge, **LARGE)
    [generation] = suggested(said)
    assert scores(judge.run("--reuse", out, generation=generation, **LARGE)) == {4}
    assert sum(len(each["messages"]) == 2 for each in endpoint.requests) == 100 + 20


def test_each_criterion_gets_its_own_suggestion(judge, endpoint):
    endpoint.answer = lambda _: '{"score": 1, "helpfulness": 4, "polite": "MET"}'
    _, said = stopped(judge, **LARGE, judge={"criteria": [HELPFUL, POLITE], "calls": "all-in-one"})
    assert suggested(said) == [{"extract": {"json": x}} for x in ("helpfulness", "polite")]


@pytest.mark.parametrize(("ending", "is_found"), [("So the answer is {}.", True), ("Bye", False)])
def test_a_line_that_is_never_right_is_not_suggested(bench, endpoint, ending, is_found):
    endpoint.answer = lambda messages: "Let me see\n" + ending.format(capital_asked(messages))
    _, said = stopped(bench, **capitals(bench, model=HOSTED))
    assert bool(suggested(said)) == is_found != ("No `extract`" in said)
    for generation in suggested(said):
        out = bench.run(**capitals(bench, model=HOSTED, generation=generation))
        assert read_json(out / "summary.json")["conditions"]["A_forward"]["correct"] == 4


@pytest.mark.parametrize(
    ("text", "limit"), [("The reply is", 512), (None, 4096), ("<think>So", 4096)]
)
def test_cut_off_replies_suggest_a_limit(judge, endpoint, text, limit):
    endpoint.answer = lambda _: completion(text, finish="length")
    assert f"max_tokens from 128 to {limit}" in stopped(judge, **LARGE)[1]


def test_resuming_goes_on_with_replies_that_only_a_repair_mends(judge, endpoint):
    endpoint.answer = lambda messages: "4" if messages[2:] else "It depends."
    out, said = stopped(judge, **LARGE)
    assert "No `extract`" in said
    shotorder("run", "--resume", "--out", out)
    assert scores(out) == {4} and len(endpoint.requests) == 2 * (100 + 20)
    shotorder("audit", "--out", out, "--private", f"{out}-private")


def test_zero_shot_alone_being_unreadable_stops_nothing(judge, endpoint):
    endpoint.answer = lambda messages: "4" if messages[1]["content"].count("Reply:") > 1 else "Hm."
    summary = read_json(judge.run(**LARGE) / "summary.json")["conditions"]
    assert [each["failed"] for each in summary.values()] == [20, 0, 0, 0, 0]


def test_a_sampled_reply_counts_in_a_condition_that_then_stops(judge, endpoint):
    endpoint.answer = lambda _: "Hm." if len(endpoint.requests) <= 3 else "4"
    out = judge.run("--concurrency", 1, model=HOSTED, zero_shot=False)
    assert read_json(out / "manifest.json")["calls"]["failures"] == {"unparseable": 1}


def test_smoke_shows_replies_beside_what_was_read(judge, endpoint):
    def answer(messages):
        if len(messages) > 2:
            return "Grade: 2"
        return "4\nFine \x1b[2J\u202e" if messages[1]["content"].count("Reply:") > 1 else "Hm."

    endpoint.answer = answer
    flags = ["--smoke", "--concurrency", 1, "--out", judge.new_out()]
    said = shotorder("run", judge.study(model=HOSTED), *flags).stdout
    assert "reply: '4\\nFine \\x1b[2J\\u202e'\n  read:  4 (" in said
    assert "reply: 'Hm.'\n  read:  no answer" in said
    assert "repair 1\n  reply: 'Grade: 2'\n  read:  2 (" in said


@pytest.mark.parametrize(
    ("generation", "expected"),
    [({"extract": "last-line"}, "read:  'tokyo' (right)"), ({"repairs": 0}, "extract: last-line")],
)
def test_smoke_shows_a_free_answer_or_warns(bench, endpoint, generation, expected):
    endpoint.answer = lambda messages: f"Let me see\n**{capital_asked(messages)}**"
    study = bench.study(**capitals(bench, model=HOSTED, generation=generation))
    assert expected in shotorder("run", study, "--smoke", "--out", bench.new_out()).output
