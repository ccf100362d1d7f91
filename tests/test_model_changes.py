"""A model that changes, drifts or ignores a setting must not pass for an effect of the prompt."""

import random
import re

import pytest
from helpers import HOSTED, TEAMS, read_json, saved_replies, shotorder, write_lines
from mock_endpoint import completion

NO_THINKING = {"chat_options": {"enable_thinking": False}}


@pytest.mark.parametrize("field", ["model", "provider"])
def test_the_run_stops_when_another_model_or_provider_answers(judge, endpoint, field):
    endpoint.answer = lambda _: completion(
        "3", **{field: "first" if len(endpoint.requests) <= 6 else "second"}
    )
    flags = ["--out", out := judge.new_out(), "--concurrency", 1]
    said = shotorder("run", judge.study(model=HOSTED), *flags, code=2).stderr
    assert "changed from 'first' to 'second'" in said
    shotorder("run", "--resume", *flags, code=2)
    assert [reply[field] for reply in saved_replies(out)] == ["first"] * 6
    assert len(endpoint.requests) == 8
    endpoint.answer = lambda _: completion("3", **{field: "first"})
    shotorder("run", "--resume", *flags)
    assert [reply[field] for reply in saved_replies(out)] == ["first"] * 18


def test_reused_replies_must_be_of_the_model_that_answers_now(judge, endpoint):
    endpoint.answer = lambda _: completion("3", model="first")
    pilot = judge.run(model=HOSTED)
    endpoint.answer = lambda _: completion("3", model="second")
    study = judge.study(model=HOSTED, items={"count": 5})
    said = shotorder("run", study, "--out", judge.new_out(), "--reuse", pilot, code=2).stderr
    assert "'first'" in said and "'second'" in said


def test_a_panel_of_two_models_that_one_answers_is_refused(judge, endpoint):
    endpoint.answer = lambda _: completion("3", model="loaded")
    panel = [{"id": "a", "model": "small"}, {"id": "b", "model": "large"}]
    study = judge.study(model=HOSTED, judge={"panel": panel})
    assert "answers for both" in shotorder("run", study, "--out", judge.new_out(), code=2).stderr
    judge.run(model=HOSTED, judge={"panel": ["a", "b"]})


@pytest.mark.parametrize("seed", range(3))
def test_a_drift_halfway_through_is_no_effect_of_order_or_set(bench, endpoint, seed):
    items, calls = 30, 30 * 10
    rows = [{"id": n, "ticket": f"Case {n}", "team": TEAMS[n % 3]} for n in range(100, 100 + items)]
    write_lines(bench.folder / "items.jsonl", rows)
    rng = random.Random(seed)

    def answer(messages):
        """It reads only the item. It is right 95% of the time at first, and later 40%."""
        number = int(re.search(r"Case (\d+)", messages[-1]["content"])[1])
        skill = 0.95 if len(endpoint.requests) < calls / 2 else 0.4
        return TEAMS[(number + (rng.random() > skill)) % 3]

    endpoint.answer = answer
    design = {"examples": {"sets": 3}, "orders": 3}
    design |= {"items": {"count": items, "reserve": 0}, "zero_shot": False}
    out = bench.run("--concurrency", 1, model=HOSTED, scoring=None, **design)
    analysis = read_json(out / "analysis.json")
    assert len(endpoint.requests) == calls
    assert analysis["order_effect"]["p"] > 0.05 and analysis["factor_effects"]["set"]["p"] > 0.05


def test_each_item_is_asked_in_all_conditions_before_the_next(judge, endpoint):
    out = judge.run("--concurrency", 1, model=HOSTED, items={"count": 12})
    replies = saved_replies(out)
    blocks = [replies[start : start + 6] for start in range(0, 72, 6)]
    assert all(len({reply["item"] for reply in block}) == 1 for block in blocks)
    assert len({block[0]["call"] for block in blocks}) > 2


@pytest.mark.parametrize(
    "reply",
    [
        completion("3", reasoning_content="Let me see."),
        completion("<think>Let me see.</think>3"),
        completion([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "3"}]),
    ],
)
def test_thinking_that_was_turned_off_stops_the_run(judge, endpoint, reply):
    endpoint.answer = lambda _: reply
    study, out = judge.study(model=HOSTED, prompt=NO_THINKING), judge.new_out()
    assert "ignored" in shotorder("run", study, "--out", out, code=2).stderr
    assert not saved_replies(out)
    judge.run(model=HOSTED)


def test_an_empty_thinking_block_is_no_thinking(judge, endpoint):
    endpoint.answer = lambda _: completion("<think>\n\n</think>\n\n3", reasoning_content="")
    assert len(saved_replies(judge.run(model=HOSTED, prompt=NO_THINKING))) == 18
