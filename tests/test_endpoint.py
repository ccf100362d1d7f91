"""Hosted models, against a mock that fails in every way that real ones do."""

import json
import re
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from helpers import (
    HELPFUL,
    HOSTED,
    ONCE,
    POLITE,
    read_json,
    read_lines,
    reseal,
    shotorder,
    write_lines,
)
from mock_endpoint import HANG_UP, Response, completion, error, tokens_of

KEY = "sk-test-0123456789abcdef"
ONE_CONDITION = {
    "examples": {"sets": 1},
    "orders": "forward",
    "zero_shot": False,
    "generation": ONCE,
}


def answers(out):
    return [each for record in read_lines(out / "records.jsonl") for each in record["answers"]]


def first_prompt_gets(endpoint, *responses):
    """The first prompt and its repairs get these in turn, and the last again. Others get a 3."""
    left = list(responses)

    def answer(messages):
        if messages[:2] != endpoint.requests[0]["messages"]:
            return "3"
        return left.pop(0) if left[1:] else left[0]

    endpoint.answer = answer


@pytest.mark.parametrize(
    ("fault", "failure", "calls"),
    [
        (completion(""), "empty", 3),
        (completion(None), "empty", 3),
        (completion("4", finish="length"), "cut-off", 3),
        (completion("Somewhere between 2 and 4."), "unparseable", 3),
        (completion("9"), "unparseable", 3),
        (completion("4", finish="content_filter"), "refused", 1),
        (completion(None, finish="content_filter: PROHIBITED_CONTENT"), "refused", 1),
        (error(400, "The max_tokens or model output limit was reached."), "cut-off", 3),
        (completion("4", refusal="I can't help with that."), "refused", 1),
        (completion(None, reasoning="4"), "empty", 3),
        (completion([{"type": "thinking", "thinking": "4"}]), "empty", 3),
        (completion("", finish="length", reasoning_content="4"), "cut-off", 3),
        (Response('{"choices": [{"message": {}, "finish_reason": "length"}]}'), "cut-off", 3),
        (completion("4", finish=None, usage=(900, 128)), "cut-off", 3),
        (completion([{"type": "refusal", "refusal": "No."}]), "refused", 1),
        # After these, one harmless prompt shows that the set-up is sound.
        (Response(status=400), "http-400", 2),
        (error(403, "Your input was flagged"), "http-403", 2),
        (error(200, "Your input was flagged", code=403), "http-403", 2),
        (error(422, "Too many input tokens"), "http-422", 2),
        (Response("<html>Bad gateway"), "malformed", 2),
        (Response('{"choices": []}'), "malformed", 2),
        (completion(4), "malformed", 2),
        (completion("4", finish=None), "malformed", 2),
        (completion("4", finish="tool_calls"), "malformed", 2),
    ],
)
@pytest.mark.slow
def test_a_fault_is_never_a_score_and_loses_no_other(judge, endpoint, fault, failure, calls):
    first_prompt_gets(endpoint, fault)
    out = judge.run("--retries", 2, model=HOSTED, items={"count": 10}, **ONE_CONDITION)
    assert Counter((x["failure"], x["score"]) for x in answers(out)) == {
        (None, 3): 9,
        (failure, None): 1,
    }
    assert len(endpoint.requests) == 9 + calls


@pytest.mark.parametrize(
    "form",
    [
        completion("4", finish="eos"),
        completion("4", finish="eos_token"),
        completion("4", finish=None, usage=(900, 2)),
        completion([{"type": "thinking", "thinking": "1"}, {"type": "text", "text": "4"}]),
        completion([{"type": "text", "text": "Grade"}, {"type": "text", "text": ": 4"}]),
        completion("4", reasoning="1", reasoning_content="2", refusal=None),
    ],
)
def test_each_form_of_a_finished_reply_is_read(judge, endpoint, form):
    endpoint.answer = lambda _: form
    out = judge.run(model=HOSTED, **ONE_CONDITION)
    assert [each["score"] for each in answers(out)] == [4] * 3 and len(endpoint.requests) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "failure", "calls", "words"),
    [
        (error(429, "Slow down"), "http-429", 2, "Slow down"),
        (Response("upstream is gone", 503), "http-503", 2, "upstream is gone"),
        (error(200, "Provider failed", code=429, metadata={"raw": "busy"}), "http-429", 2, "busy"),
        (completion("4", finish="error"), "http-502", 2, "error"),
        (HANG_UP, "disconnected", 2, "disconnected"),
        (completion("4", delay=3), "time-out", 1, "--timeout"),
    ],
)
def test_one_outage_leaves_the_run_incomplete(judge, endpoint, fault, failure, calls, words):
    first_prompt_gets(endpoint, fault)
    out = judge.new_out()
    flags = ["--out", out, "--retries", calls - 1, "--timeout", 1.5 if fault.delay else 60]
    study = judge.study(model=HOSTED, items={"count": 10}, **ONE_CONDITION)
    said = shotorder("run", study, *flags, code=2).stderr
    assert f"1 {failure}" in said and words in said and "--accept-outages" in said
    assert read_json(out / "manifest.json")["status"] == "failed"
    assert len(answers(out)) == 9 and len(endpoint.requests) == 9 + calls
    shotorder("run", "--resume", *flags, "--accept-outages")
    assert Counter(x["failure"] or x["score"] for x in answers(out)) == {3: 9, failure: 1}
    assert len(endpoint.requests) == 9 + 2 * calls
    shotorder("audit", "--out", out, "--private", f"{out}-private")


def test_resuming_asks_again_for_only_what_an_outage_took(judge, endpoint):
    both = "helpfulness: 3\npolite: MET"
    # The outage hits the repair of one repeat, in a call that two criteria share.
    endpoint.answer = lambda _: {2: "Hm.", 3: Response(status=500)}.get(
        len(endpoint.requests), both
    )
    criteria = {"criteria": [HELPFUL, POLITE], "calls": "all-in-one"}
    study = judge.study(
        model=HOSTED, judge=criteria, **ONE_CONDITION | {"generation": {"repeats": 2}}
    )
    out = judge.new_out()
    shotorder("run", study, "--out", out, "--retries", 0, "--concurrency", 1, code=2)
    assert len(endpoint.requests) == 7 and len(answers(out)) == 8
    shotorder("run", "--resume", "--out", out)
    assert endpoint.requests[7:] == [endpoint.requests[2]]
    assert [each["failure"] for each in answers(out)] == [None] * 12
    shotorder("audit", "--out", out, "--private", f"{out}-private")


def test_a_total_outage_stops_early(judge, endpoint):
    endpoint.answer = lambda _: error(503, "Overloaded")
    study, out = judge.study(model=HOSTED, items={"count": 20}, generation=ONCE), judge.new_out()
    said = shotorder("run", study, "--out", out, "--retries", 0, "--concurrency", 1, code=2).stderr
    assert "seems to be down" in said and "Overloaded" in said and len(endpoint.requests) == 5


GEMINI = [{"error": {"code": 400, "message": f"API key not valid: {KEY}"}}]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Response(json.dumps(GEMINI), 400), "'API key not valid: [key]'. Check OPENAI_API_KEY."),
        (error(403, "Region \x1b[2J blocked"), "403: 'Region \\x1b[2J blocked'"),
        (error(200, "No credits", code=402), "no credit is left: 'No credits'"),
        (Response("<html>Sign in"), "no chat completion: '<html>Sign in'"),
        (error(400, "`temperature` is deprecated"), "set generation.temperature: null"),
        (error(400, "max_tokens is too large"), "change generation.max_tokens"),
        (error(400, "Unrecognized argument: top_k"), "remove generation.request.top_k"),
    ],
)
def test_what_every_prompt_gets_is_a_set_up_error(judge, endpoint, monkeypatch, fault, expected):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    endpoint.answer = lambda _: fault
    generation = ONCE | {"request": {"top_k": 1}}
    study = judge.study(model=HOSTED, **ONE_CONDITION | {"generation": generation})
    out = judge.new_out()
    said = shotorder("run", study, "--out", out, "--concurrency", 1, "--retries", 0, code=2).stderr
    assert expected in said and KEY not in said and len(endpoint.requests) <= 3
    endpoint.answer = lambda _: "3"
    shotorder("run", "--resume", "--out", out)
    assert [each["score"] for each in answers(out)] == [3] * 3


@pytest.mark.parametrize("code", ["insufficient_quota", "credit_balance_exhausted"])
def test_no_credit_stops_the_run_at_once(judge, endpoint, code):
    endpoint.answer = lambda _: error(429, "Pay up", type="insufficient_quota", code=code)
    flags = ["--out", judge.new_out(), "--concurrency", 1, "--accept-outages"]
    said = shotorder("run", judge.study(model=HOSTED), *flags, code=2).stderr
    assert "no credit" in said and len(endpoint.requests) == 1


def test_a_rate_limit_that_lasts_a_minute_is_waited_out(judge, endpoint, monkeypatch):
    waits = []
    monkeypatch.setattr("openai._base_client.time", Mock(wraps=time, sleep=waits.append))
    limited = replace(error(429, "Limit of requests per minute"), has_retry_after=False)
    endpoint.answer = lambda _: limited if sum(waits) < 60 else "3"
    out = judge.run("--concurrency", 1, model=HOSTED, **ONE_CONDITION)
    assert [each["score"] for each in answers(out)] == [3] * 3 and 60 <= sum(waits) < 70


def reasoning_model(endpoint):
    """It rejects `max_tokens`, the temperature and `top_p`, and names one at a time."""

    def answer(_):
        for field in ("max_tokens", "temperature", "top_p"):
            if field in endpoint.requests[-1]:
                advice = " Use 'max_completion_tokens' instead." if field == "max_tokens" else ""
                return error(400, f"Unsupported parameter: '{field}'.{advice}", param=field)
        return "3"

    endpoint.answer = answer


def test_a_rejected_name_of_the_limit_is_switched_and_recorded(judge, endpoint):
    reasoning_model(endpoint)
    study, out = judge.study(model=HOSTED), judge.new_out()
    study.write_text(f"{study.read_text()}generation: {{temperature: null}}")
    shotorder("run", study, "--out", out, "--concurrency", 1)
    assert [each["score"] for each in answers(out)] == [3] * 18
    assert [x.get("max_completion_tokens") for x in endpoint.requests] == [None] + [128] * 18
    assert read_json(out / "manifest.json")["calls"]["limit_field"] == "max_completion_tokens"
    shotorder("audit", "--out", out, "--private", f"{out}-private")


def test_one_message_names_every_key_that_a_reasoning_model_rejects(judge, endpoint):
    reasoning_model(endpoint)
    study = judge.study(model=HOSTED, generation={"request": {"top_p": 0.9, "seed": 1}})
    said = shotorder("run", study, "--out", judge.new_out(), "--concurrency", 1, code=2).stderr
    assert re.findall(r"generation\.[\w.]+", said) == [
        "generation.temperature",
        "generation.request.top_p",
    ]


def test_thinking_that_only_the_total_counts_is_counted(judge, endpoint):
    endpoint.answer = lambda _: completion("3", usage=(100, 1, 900))
    out = judge.run(model=HOSTED, **ONE_CONDITION | {"generation": ONCE | {"max_tokens": 1000}})
    usage = read_json(out / "manifest.json")["calls"]["usage"]
    assert usage == {"prompt_tokens": 3 * 100, "completion_tokens": 3 * 800, "replies": 3}


def test_the_servers_words_are_shown_and_stay_out_of_the_run_folder(judge, endpoint):
    first_prompt_gets(endpoint, error(403, "Flagged: quoted data"))
    study, out = judge.study(model=HOSTED, items={"count": 10}, **ONE_CONDITION), judge.new_out()
    assert "http-403: 'Flagged: quoted data'" in shotorder("run", study, "--out", out).stderr
    assert "quoted data" not in "".join(path.read_text() for path in out.iterdir())


def test_the_request_holds_what_the_study_says_and_no_more(judge, endpoint):
    study = judge.study(model=HOSTED, prompt={"chat_options": {"enable_thinking": False}})
    generation = "{temperature: null, limit_field: max_completion_tokens, request: {timeout: 7}}"
    study.write_text(f"{study.read_text()}generation: {generation}")
    shotorder("run", study, "--out", judge.new_out())
    assert endpoint.requests[0] | {"messages": None} == {
        "model": "mock",
        "messages": None,
        "max_completion_tokens": 128,
        "timeout": 7,
        "chat_template_kwargs": {"enable_thinking": False},
    }


@pytest.mark.parametrize("path", ["", "/chat/completions"])
def test_azures_query_stays_after_the_path(judge, endpoint, monkeypatch, path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    address = f"{endpoint.address}{path}?api-version=2024-10-21"
    judge.run("--endpoint", address, model=HOSTED, **ONE_CONDITION)
    assert endpoint.paths == {"/v1/chat/completions?api-version=2024-10-21"}
    assert endpoint.keys == {f"Bearer {KEY}", KEY}


def test_an_ignored_token_limit_is_told_once(judge, endpoint):
    endpoint.answer = lambda _: "4\n" + "Because. " * 40
    generation = {"max_tokens": 16, "limit_field": "max_completion_tokens"}
    study, out = judge.study(model=HOSTED, generation=generation), judge.new_out()
    said = shotorder("run", study, "--out", out).stderr
    assert said.count("generation.limit_field: max_tokens") == 1
    assert {each["score"] for each in answers(out)} == {4}


def test_tokens_are_totalled_over_attempts_and_audited(judge, endpoint):
    endpoint.answer = lambda _: Response(status=500) if len(endpoint.requests) == 4 else "3"
    out = judge.new_out()
    shotorder("run", judge.study(model=HOSTED), "--out", out, "--retries", 0, code=2)
    said = shotorder("run", "--resume", "--out", out, "--verbose").stdout
    tokens = sum(tokens_of(x["messages"]) for x in endpoint.requests[:3] + endpoint.requests[4:])
    assert f"{tokens:,} in prompts and 18 written" in said
    shotorder("report", out)
    assert f"{tokens:,} in prompts and 18 written" in (out / "report.html").read_text()
    manifest = read_json(out / "manifest.json")
    audit = ["--out", out, "--private", f"{out}-private"]
    assert manifest["calls"]["usage"]["prompt_tokens"] == tokens
    shotorder("audit", *audit)
    manifest["calls"]["usage"]["prompt_tokens"] -= 1
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert "calls.usage" in shotorder("audit", *audit, code=1).stdout


def test_backing_off_and_repairing_recover(judge, endpoint):
    first_prompt_gets(endpoint, Response(status=429), Response(status=500), "Hmm.", "", "5\nGood.")
    out = judge.run("--concurrency", 1, model=HOSTED, **ONE_CONDITION)
    assert [each["score"] for each in answers(out)] == [5, 3, 3]
    said = shotorder("check", out, "--min-items", 3, code=1).stdout
    assert "repair prompt, which can sway them: 1." in said
    repaired = endpoint.requests[4]["messages"]
    assert [each["role"] for each in repaired] == ["system", "user", *["assistant", "user"] * 2]
    assert repaired[2]["content"] == "Hmm." and repaired[3]["content"].endswith("1, 2, 3, 4, 5")


def test_a_configuration_stops_past_ten_percent_and_the_gate_names_it(judge, endpoint):
    def is_zero_shot(messages):
        return messages[1]["content"].count("Reply:") == 1

    endpoint.answer = lambda messages: Response(status=400) if is_zero_shot(messages) else "3"
    out = judge.run("--concurrency", 1, model=HOSTED, items={"count": 20})
    assert sum(is_zero_shot(each["messages"]) for each in endpoint.requests) == 3
    assert read_json(out / "manifest.json")["calls"]["failures"] == {"http-400": 3, "skipped": 17}
    assert "zero was left out" in shotorder("check", out, code=1).stdout


def test_concurrency_is_bounded_and_calls_are_announced(judge, endpoint):
    endpoint.answer = lambda _: completion("3", delay=0.02)
    study = judge.study(model=HOSTED, generation={"repeats": 2})
    assert (
        "Calls to make: 30"
        in shotorder("run", study, "--plan-only", "--out", judge.new_out()).stdout
    )
    assert not endpoint.requests
    said = shotorder("run", study, "--out", judge.new_out(), "--concurrency", 2).stderr
    assert "Calls to make: 30" in said and len(endpoint.requests) == 30
    assert endpoint.busiest <= 2


def test_nothing_is_paid_for_twice_and_the_key_reaches_no_file(judge, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    revoked = Response(json.dumps({"error": {"message": f"Bad key {KEY}"}}), 401)
    endpoint.answer = lambda _: revoked if len(endpoint.requests) > 7 else f"3\nYour key: {KEY}"
    out = judge.new_out()
    stopped = shotorder("run", judge.study(model=HOSTED, generation=ONCE), "--out", out, code=2)
    assert "answers 401" in stopped.stderr and "--resume" in stopped.stderr
    paid = endpoint.requests[:7]
    endpoint.answer, endpoint.requests = lambda _: "3", []
    shotorder("run", "--resume", "--out", out)
    assert len(endpoint.requests) == 15 - 7 and not [x for x in paid if x in endpoint.requests]
    assert "Parsed 15" in shotorder("audit", "--out", out, "--private", f"{out}-private").stdout
    assert len(endpoint.requests) == 8 and endpoint.keys == {f"Bearer {KEY}"}
    written = stopped.output + "".join(each.read_text() for each in judge.folder.glob("run*/*"))
    assert KEY not in written and endpoint.address not in written


def test_only_the_command_line_or_environment_names_an_address(judge, endpoint, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert "Give --endpoint URL" in judge.refusal(model=HOSTED)
    assert "unknown key" in judge.refusal(model=HOSTED | {"endpoint": endpoint.address})
    assert not endpoint.requests
    out = judge.run("--endpoint", endpoint.address, model=HOSTED)
    assert "Give --endpoint URL" in judge.refusal_of(out / "plan.json")


def test_a_redirect_is_not_followed(judge, endpoint):
    endpoint.answer = lambda _: Response(status=307, location=f"{endpoint.address}/elsewhere")
    flags = ["--out", judge.new_out(), "--concurrency", 1]
    assert "answers 307" in shotorder("run", judge.study(model=HOSTED), *flags, code=2).stderr
    assert len(endpoint.requests) == 1


def test_audit_parses_the_saved_replies_again(judge, endpoint):
    out = judge.run(model=HOSTED)
    private = Path(f"{out}-private")
    assert "replies went unchecked" in shotorder("audit", "--out", out).stdout
    saved = read_lines(private / "replies.jsonl")
    saved[0]["text"] = "5"
    write_lines(private / "replies.jsonl", saved)
    said = shotorder("audit", "--out", out, "--private", private, code=1).stdout
    assert "answers[0].score is 3.0, but should be 5.0" in said
    records = read_lines(out / "records.jsonl")
    records[0]["answers"][0]["failure"] = "empty"
    write_lines(out / "records.jsonl", records)
    reseal(out)
    assert "score is 3.0, but should be None" in shotorder("audit", "--out", out, code=1).stdout


def test_one_call_grades_all_criteria(judge, endpoint):
    first = ["helpfulness: 4"]
    endpoint.answer = lambda _: first.pop() if first else "**Helpfulness:** 4\nFine.\npolite: MET"
    out = judge.run(model=HOSTED, judge={"criteria": [HELPFUL, POLITE], "calls": "all-in-one"})
    assert len(endpoint.requests) == 6 * 3 + 1
    assert Counter(each["score"] for each in answers(out)) == {4: 18, 1: 18}
    shown = max((request["messages"][1]["content"] for request in endpoint.requests), key=len)
    assert "Grade:\nhelpfulness: 1\npolite: UNMET" in shown and "polite: MET" in shown


def test_a_panel_can_mix_models_and_votes(judge, endpoint):
    grades = {"mock": "1", "kind": "5", "fair": "4"}
    endpoint.answer = lambda _: grades[endpoint.requests[-1]["model"]]
    panel = ["x", {"id": "y", "model": "kind"}, {"id": "z", "model": "fair"}]
    out = judge.run(model=HOSTED, judge={"panel": panel}, examples={"sets": 1})
    assert "gives every item 4" in shotorder("check", out, "--min-items", 3, code=1).stdout
    parts = read_json(out / "consistency.json")["parts"]
    assert [each["per_item_analysis"][0]["score_range"]["max"] for each in parts] == [1, 5, 4, 4]
