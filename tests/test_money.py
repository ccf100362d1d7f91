"""Estimates, the cost cap, and what a run says that it spent."""

import json
import re
from collections import Counter

import pytest
from helpers import HOSTED, TEAMS, read_json, shotorder, tickets, write_lines
from logs import Log, asking, with_documents
from mock_endpoint import HANG_UP, completion, tokens_of

PRICE = ("--price", 100, 400)


class Bill:
    """Answers at a fixed length, and adds up what it would charge."""

    def __init__(self, endpoint, reply=lambda messages: "ok", delay=0, cached=0):
        self.usd, self._reply, self._delay, self._cached = 0, reply, delay, cached
        endpoint.answer = self

    def __call__(self, messages):
        tokens = tokens_of(messages) * 4 // 3
        self.usd += (100 * tokens + 400 * 10) / 1e6
        if (text := self._reply(messages)) is HANG_UP:
            return text
        response = completion(text, usage=(tokens, 10), delay=self._delay)
        document = json.loads(response.body)
        document["usage"]["prompt_tokens_details"] = {"cached_tokens": int(tokens * self._cached)}
        response.body = json.dumps(document)
        return response


def long_request(n):
    """Long enough to be probed for truncation, and of many lengths."""
    return asking(
        "".join(f"<d>{n} {k} {'word ' * (300 + 9 * n)}</d>" for k in range(4)), max_tokens=20
    )


@pytest.mark.parametrize("request_of", [with_documents, long_request])
def test_a_cap_holds_and_a_resume_pays_for_nothing_twice(tmp_path, endpoint, request_of):
    bill, log = Bill(endpoint, delay=0.002), Log(tmp_path, list(map(request_of, range(20))), *PRICE)
    cap = 0.4 if request_of is with_documents else 9
    assert "--max-cost" in log.run("--max-cost", cap, "--concurrency", 8, code=1).stderr
    assert cap * 0.8 < bill.usd <= cap
    assert read_json(log.out / "manifest.json")["cost_usd"] == pytest.approx(bill.usd)
    shotorder("run", "--resume", "--out", log.out, code=1)
    assert bill.usd <= cap
    printed = shotorder("run", "--resume", "--out", log.out, "--max-cost", 100).stdout
    shotorder("audit", log.out, "--private", log.private)
    asked = [x["messages"] for x in endpoint.requests if x["messages"][0]["content"] == "Answer."]
    assert len(asked) == read_json(log.out / "manifest.json")["calls"]["answers"] == 120
    assert read_json(log.out / "manifest.json")["cost_usd"] == pytest.approx(bill.usd)
    assert float(re.search(r"cost \$([\d.]+\d)", printed)[1]) == pytest.approx(bill.usd, rel=0.01)


def test_the_cap_covers_repairs_and_calls_that_were_lost(bench, endpoint):
    calls = Counter()

    def reply(messages):
        calls["all"] += 1
        return (
            HANG_UP
            if calls["all"] == 3
            else "billing"
            if len(messages) > 1 or calls["all"] % 4
            else "hm"
        )

    bill = Bill(endpoint, reply)
    study = bench.study(
        model=HOSTED, scoring=None, items={"count": 10}, generation={"max_tokens": 10}
    )
    shotorder("run", study, "--out", out := bench.new_out(), *PRICE, "--max-cost", 0.6, code=1)
    manifest = read_json(out / "manifest.json")
    assert 0.3 < bill.usd < manifest["cost_usd"] <= 0.6 and manifest["calls"]["uncounted"] == 1
    assert any(len(request["messages"]) > 1 for request in endpoint.requests)


def searched(bench, endpoint):
    write_lines(bench.folder / "items.jsonl", tickets("items"))
    model = HOSTED | {"price": {"input": 100, "output": 400}}
    return Bill(endpoint, lambda _: TEAMS[0]), {
        "model": model,
        "scoring": None,
        "generation": {"max_tokens": 10},
        "items": {"count": 12, "reserve": 12},
    }


def test_a_searchs_test_shares_its_cap(bench, endpoint):
    bill, study = searched(bench, endpoint)
    whole = bench.search("--budget", "100%", **study)
    rounds, total, bill.usd = read_json(whole / "manifest.json")["cost_usd"], bill.usd, 0
    flags = ["--budget", "100%", "--out", out := bench.new_out()]
    shotorder("search", bench.study(**study, budget={"usd": (rounds + total) / 2}), *flags, code=1)
    assert rounds < bill.usd <= (rounds + total) / 2
    shotorder("run", "--resume", "--out", out, code=1)
    shotorder("run", "--resume", "--out", out, "--max-cost", 2 * total)
    assert bill.usd == pytest.approx(total)


def test_a_confirmation_gets_what_is_left_of_the_runs_cap(bench, endpoint):
    bill, study = searched(bench, endpoint)
    out = bench.run("--max-cost", 1.1, **study)
    shotorder("confirm", out, code=1)
    assert 0.95 < bill.usd <= 1.1


@pytest.mark.parametrize("request_of", [with_documents, long_request])
def test_estimates_are_near_the_bill(tmp_path, endpoint, request_of):
    bill, log = Bill(endpoint), Log(tmp_path, list(map(request_of, range(40))), *PRICE)
    planned = shotorder("run", log.study, "--plan-only", "--out", tmp_path / "plan").stdout
    least, most = map(float, re.findall(r"\$([\d.]+\d)", planned))
    shotorder("run", log.study, "--smoke", "--out", tmp_path / "smoke")
    bill.usd = 0
    log.run()
    projection = read_json(tmp_path / "smoke" / "manifest.json")["projection"]
    assert projection["usd"] == pytest.approx(bill.usd, rel=0.1)
    assert least < bill.usd < 1.5 * most


def test_a_known_model_needs_no_price_and_cached_tokens_cost_less(tmp_path, endpoint):
    Bill(endpoint, cached=0.5)
    log = Log(
        tmp_path, list(map(with_documents, range(4))), model=("--model", "gpt-4o-mini", "--hosted")
    )
    assert "tokens were cached" in log.run("--max-cost", 1).stdout
    manifest = read_json(log.out / "manifest.json")
    read, written, cached = map(
        manifest["calls"]["usage"].get, ["prompt_tokens", "completion_tokens", "cached_tokens"]
    )
    assert manifest["cost_usd"] == pytest.approx(
        (0.15 * read - 0.075 * cached + 0.6 * written) / 1e6
    )


def test_a_cap_with_no_price_is_refused(bench, endpoint):
    assert "--price" in bench.refusal("--max-cost", 2, model=HOSTED, scoring=None)
    assert "--price" in bench.refusal(budget={"usd": 2}, model=HOSTED, scoring=None)
    assert not endpoint.requests and "cost_usd" not in read_json(bench.run() / "manifest.json")
