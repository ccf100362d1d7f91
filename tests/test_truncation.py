"""A server that shortens prompts without a word stops the run, and an honest one never does."""

import pytest
from helpers import (
    HOSTED,
    ONCE,
    SMOL,
    read_json,
    read_lines,
    saved_replies,
    shotorder,
    tickets,
    write_lines,
)
from llama_server import serving
from mock_endpoint import completion, error, tokens_after_truncating, tokens_of
from test_gate import graded

ENGLISH = "The parcel arrived late, although its tracking number said otherwise. "


def long_study(judge, text, **changes):
    """Six examples and three items, each of which shows `text`."""
    rows = [{"id": n, "reply": f"{n}. {text}", "helpfulness": 1 + n % 5} for n in range(20)]
    write_lines(judge.folder / "replies.jsonl", rows)
    return {"model": HOSTED, "examples": {"sets": 1, "shots": 6}, "generation": ONCE} | changes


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
    saved = saved_replies(out)
    assert {(each["call"], each["text"]) for each in saved} <= {("zero", "3")}
    context = 100_000
    shotorder("run", "--resume", "--out", out)
    assert {x["answers"][0]["score"] for x in read_lines(out / "records.jsonl")} == {3}


@pytest.mark.parametrize("placement", [None, "turns"])
@pytest.mark.parametrize("context", [1300, 1500, 1800, 2048])
def test_a_cut_in_the_middle_stops_the_run(judge, endpoint, placement, context):
    def answer(messages):
        """As OpenRouter: both ends stay, and the count varies with where the cut falls."""
        tokens = tokens_of(messages)
        return completion("3", usage=(tokens if tokens <= context else context - tokens % 90, 1))

    endpoint.answer = answer
    study = judge.study(**long_study(judge, ENGLISH * 18, placements=placement, zero_shot=False))
    out = judge.new_out()
    assert "truncates prompts" in shotorder("run", study, "--out", out, code=2).stderr
    assert not saved_replies(out)


def long_tickets(bench, repeats):
    for part in ("pool", "items"):
        rows = [row | {"ticket": f"{row['ticket']} {ENGLISH * repeats}"} for row in tickets(part)]
        write_lines(bench.folder / f"{part}.jsonl", rows)
    return {"model": HOSTED, "scoring": None, "zero_shot": False}


@pytest.mark.parametrize(
    ("repeats", "count", "doubtful"),
    [(20, None, 20), (20, lambda _: 10, 20), (20, tokens_of, None), (1, None, None)],
    ids=["no usage", "constant usage", "true usage", "short prompts"],
)
def test_a_long_prompt_is_not_called_stable_unless_it_was_read_whole(
    bench, endpoint, repeats, count, doubtful
):
    right = {row["ticket"]: row["team"] for row in tickets("items")}

    def answer(messages):
        teams = (team for ticket, team in right.items() if ticket in messages[-1]["content"])
        return completion(next(teams, "billing"), usage=count and (count(messages), 1))

    endpoint.answer = answer
    out = bench.run(**long_tickets(bench, repeats))
    assert read_json(out / "manifest.json")["calls"].get("maybe_truncated") == doubtful
    finding = " ".join(read_json(out / "analysis.json")["findings"]["real"])
    assert finding.startswith("The endpoint may have cut") == bool(doubtful)
    assert not (doubtful and "will do" in finding)


@pytest.mark.parametrize("command", [["run"], ["search", "--budget", "100%"]])
def test_an_export_says_that_its_prompt_may_not_have_been_read(bench, endpoint, command):
    endpoint.answer = lambda _: completion("billing", usage=None)
    study = bench.study(**long_tickets(bench, 20), items={"count": 4, "reserve": 4})
    shotorder(*command, study, "--out", run := bench.new_out())
    shotorder("export", run, "--out", out := bench.new_out())
    assert "may have cut" in " ".join(read_json(out / "prompt.json")["source"]["cautions"])


@pytest.mark.parametrize("rule", ["reliability", "classes"])
@pytest.mark.parametrize(("count", "decision"), [(tokens_of, "PASS"), (None, "INCONCLUSIVE")])
def test_a_judge_passes_only_if_it_read_its_prompts(judge, endpoint, rule, count, decision):
    def answer(messages):
        grade = graded(messages) if messages[-1]["content"].endswith("Grade:") else "3"
        return completion(grade, usage=count and (count(messages), 1))

    endpoint.answer = answer
    out = judge.run(model=HOSTED, items=None, prompt={"instruction": ENGLISH * 70})
    summary = read_json(out / "analysis.json")["consistency_summary"]
    assert summary["stability_classification"] == (count and "STABLE")
    shotorder("check", out, "--rule", rule, code=int(not count))
    assert read_json(out / "consistency.json")["decision"] == decision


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
    prompts = [x["messages"] for x in endpoint.requests]
    sizes = [len(str(x)) for x in prompts if not x[0]["content"][:8].isdigit()]
    long_sizes = {size for size in sizes if size > min(sizes) + len(text)}
    assert len(sizes) == 9 < len(prompts) <= 9 + 4 * len(long_sizes)


@pytest.mark.parametrize("status", [400, 503])
def test_a_failed_test_call_loses_no_reply(judge, endpoint, status):
    def answer(messages):
        is_test_call = messages[0]["content"][:8].isdigit()
        return error(status, "Not now") if is_test_call else "3"

    endpoint.answer = answer
    out = judge.run("--retries", 0, **long_study(judge, ENGLISH * 20))
    assert [x["answers"][0]["score"] for x in read_lines(out / "records.jsonl")] == [3] * 9
    assert read_json(out / "manifest.json")["calls"]["maybe_truncated"] == 6


@pytest.mark.slow
def test_a_real_server_refuses_an_overlong_prompt_in_its_own_words(judge, llama_program, smol_gguf):
    study = judge.study(
        **long_study(judge, ENGLISH * 8, model=HOSTED | {"id": SMOL}, zero_shot=False)
    )
    with serving(llama_program, smol_gguf, judge.folder / "server.log", context=256) as address:
        said = shotorder("run", study, "--out", judge.new_out(), "--endpoint", address, code=2)
    assert "6 http-400" in said.stderr and "context size" in said.stderr
