"""`confirm --vote`, `export --vote` and `Prompt.ask`, for every kind of list."""

import asyncio
import json
import random
import re
import threading
import zlib
from dataclasses import dataclass, field

import numpy as np
import pytest
from helpers import (
    HOSTED,
    TEAMS,
    read_json,
    read_lines,
    reseal,
    saved_replies,
    shotorder,
    tickets,
    write_lines,
)
from logs import asking
from mock_endpoint import completion

import shotorder as api
from shotorder.score.votes import borda, most_agreed

NUMBERED = "{% for d in entries %}[{{loop.index}}] {{d}}\n{% endfor %}Question: {{question}}"
SHUFFLED = ["forward", {"shuffle": 2}]
BETTER = {"name": "better", "requirement": "Which is better?", "label": "better"}
BETTER["options"] = [{"label": x, "value": n / 2} for n, x in enumerate(["A", "tie", "B"])]


def entries(number):
    return [f"entry{number}x{k}" for k in range(2 + number % 5)]


def shown(request):
    text = json.dumps([request["messages"], request.get("tools")])
    return list(dict.fromkeys(re.findall(r"entry\d+x\d", text)))


def luck(request, choices):
    """Any change to the prompt changes the choice at random."""
    return choices[zlib.crc32(json.dumps(shown(request)).encode()) % len(choices)]


def as_tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {}}}


def calling(request):
    call = {"function": {"name": luck(request, shown(request)), "arguments": '{"city": "Oslo"}'}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def ranking(request):
    positions = list(range(1, len(shown(request)) + 1))
    random.Random(luck(request, range(99))).shuffle(positions)
    return " > ".join(f"[{n}]" for n in positions)


@dataclass
class Kind:
    # From an item's number and its entries, in the order in which they arrive, to its row.
    row: object
    study: dict
    model: object
    # From a row and the data's answer to what that answer means, whatever the order.
    meaning: object = lambda row, answer: answer
    entries: object = field(default=entries)


def documents(number, listed):
    return {"question": f"{number}?", "entries": listed, "answer": f"entry{number}x0"}


def in_prompt(number, listed):
    lines = "".join(f"{n}. {entry}\n" for n, entry in enumerate(listed, 1))
    return {"question": f"{number}?", "context": lines, "answer": f"entry{number}x0"}


def with_examples(number, listed):
    examples = [{"question": x, "answer": TEAMS[int(x[-1]) % 3]} for x in listed]
    return {"question": f"{number}?", "examples": examples, "answer": TEAMS[number % 3]}


def with_pair(number, listed):
    return {"a": listed[0], "b": listed[1], "better": "AB"[listed[0] > listed[1]]}


def logged(number, listed):
    lines = "".join(f"<doc>{entry}</doc>\n" for entry in listed)
    return asking(f"{lines}Question {number}?", max_tokens=20)


def of_documents(match, **prompt):
    prompt = {"template": NUMBERED} | prompt
    return {
        "prompt": prompt,
        "generation": {"match": match},
        "vary": {"order": {"entries": SHUFFLED}},
    }


def naming(request):
    return luck(request, shown(request)[:2])


KINDS = {
    "documents": Kind(documents, of_documents("text"), naming),
    "sentences": Kind(
        documents, of_documents("contains"), lambda x: f"It is {naming(x)}, {luck(x, 'bcd')}."
    ),
    "matches": Kind(
        in_prompt,
        of_documents(
            "f1", template="{{context}}{{question}}", lists={"entries": {"regex": r"^\d\. (.+)"}}
        ),
        naming,
    ),
    "ranking": Kind(documents, of_documents("ranking"), ranking),
    "tools": Kind(
        lambda n, listed: documents(n, list(map(as_tool, listed))),
        {
            "prompt": {"template": "{{question}}", "tools": "entries"},
            "generation": {"match": "tool-call"},
            "vary": {"order": {"tools": SHUFFLED}},
        },
        calling,
    ),
    "options": Kind(
        documents,
        {
            "prompt": {"template": "{{question}}\n{{options}}", "options": {"from": "entries"}},
            "vary": {"option_order": "cyclic"},
        },
        lambda request: luck(request, "AB"),
    ),
    "examples": Kind(
        with_examples,
        {
            "prompt": {"template": "{{question}}", "choices": TEAMS},
            "examples": {"per_item": {"source": "item"}},
            "orders": SHUFFLED,
        },
        lambda request: luck(request, TEAMS),
    ),
    "pairs": Kind(
        with_pair,
        {
            "data": {"pool": "items.jsonl", "label": None},
            "prompt": {"template": "A: {{a}}\nB: {{b}}"},
            "judge": {"criteria": [BETTER]},
            "examples": {"sets": 1, "shots": 0},
            "vary": {"swap": ["a", "b"]},
        },
        lambda request: luck(request, ["A", "tie", "B"]),
        lambda row, answer: row.get(answer.lower(), "tie"),
        lambda number: entries(number)[:2],
    ),
    "logged": Kind(
        logged,
        {
            "data": {"label": None},
            "prompt": {"logged": True, "lists": {"docs": {"regex": "<doc>.*</doc>"}}},
            "vary": {"order": {"docs": SHUFFLED}},
        },
        lambda request: f"It is {naming(request)}, {luck(request, 'bcd')}.",
    ),
}


def serve(endpoint, model):
    def answer(_):
        reply = model(endpoint.requests[-1])
        return reply if isinstance(reply, str) else completion(None, tool_calls=reply["tool_calls"])

    endpoint.answer = answer


def run_kind(bench, endpoint, kind):
    rows = [{"id": n} | kind.row(n, kind.entries(n)) for n in range(40)]
    write_lines(bench.folder / "items.jsonl", rows)
    serve(endpoint, kind.model)
    bench.base = lambda: {
        "model": HOSTED,
        "data": {"items": "items.jsonl", "id": "id", "label": "answer"},
        "items": {"count": 6, "reserve": 12},
    }
    return bench.run(**kind.study), rows


def exported(run, *flags):
    shotorder(
        "export", run, "--out", out := run.parent / f"prompt{''.join(map(str, flags))}", *flags
    )
    return api.load_prompt(out)


def asked(prompt, row, model):
    requests = []
    return prompt.ask(row, lambda x: requests.append(x) or model(x)), requests


def recorded_answer(kind, row, entry, replies):
    """Return the answer that a vote's record stands for."""
    listed = KINDS[kind].entries(row["id"])
    if "ranking" in entry:
        return [listed[n] for n in entry["ranking"]]
    if "prediction" in entry:
        return {"options": listed, "examples": TEAMS, "pairs": ["A", "tie", "B"]}[kind][
            entry["prediction"]
        ]
    reply = replies[entry["condition"], row["id"]]
    if kind == "tools":
        return [{"name": re.search(r"entry\w+", reply)[0], "arguments": {"city": "Oslo"}}]
    return reply


@pytest.mark.parametrize("name", KINDS)
def test_ask_gives_the_confirmed_answers_however_the_entries_arrive(bench, endpoint, name):
    kind, rng = KINDS[name], random.Random(0)
    run, rows = run_kind(bench, endpoint, kind)
    for use, votes in enumerate((1, 3), 1):
        shotorder("confirm", run, "--vote", votes)
        prompt, tested = exported(run, "--vote", votes), run / f"confirm-{use}"
        saved = saved_replies(run.with_name(f"{run.name}-confirm-{use}"))
        replies = {(x["call"], x["item"]): x["text"] for x in saved}
        analysis = read_json(tested / "analysis.json")
        assert len(analysis["answers"]) >= 2
        for entry in analysis["answers"]:
            row = rows[entry["item"]]
            answer, requests = asked(prompt, row, kind.model)
            assert answer == recorded_answer(name, row, entry, replies)
            listed = kind.entries(row["id"])
            assert (
                len(requests) == len({tuple(shown(x)) for x in requests}) == min(votes, len(listed))
            )
            for _ in range(5):
                other = {"id": row["id"]} | kind.row(row["id"], rng.sample(listed, len(listed)))
                its_answer, its_requests = asked(prompt, other, kind.model)
                assert its_requests == requests
                assert kind.meaning(other, its_answer) == kind.meaning(row, answer)
            assert not {"answer", "better"} & requests[0]["row"].keys()
    shotorder("audit", run, "--private", f"{run}-private")
    uses = read_json(run / "analysis.json")["votes"]
    assert [(x["votes"], x["earlier_uses"]) for x in uses] == [(1, 0), (3, 1)]


def test_rotations_are_evenly_spaced_and_a_vote_never_reads_the_label(bench, endpoint):
    run, _ = run_kind(bench, endpoint, KINDS["sentences"])
    prompt, row = exported(run, "--vote", 3), documents(4, entries(4))
    orders = list(map(shown, asked(prompt, row, lambda _: "Yes")[1]))
    assert orders[1:] == [orders[0][n:] + orders[0][:n] for n in (2, 4)]

    # Two orders give different sentences with the label, and three agree on another.
    def model(request):
        listed = shown(request)
        right = f"{listed[0][:-1]}0"
        return {"0": f"Surely {right}", "1": f"{right} perhaps"}.get(listed[0][-1], "Nobody at all")

    serve(endpoint, model)
    shotorder("confirm", run, "--vote", 6)
    by_length = {
        len(entries(x["item"])): x["metric"]
        for x in read_json(run / "confirm-1" / "analysis.json")["answers"]
    }
    # With four entries, two replies are right and two wrong, but only the wrong ones agree.
    assert by_length == {2: 1, 3: 1, 4: 0, 5: 0, 6: 0}


SCORED = {
    "examples": {},
    "calibrated": {},
    "retrieved": {"examples": {"sets": None, "shots": 4, "select": "nearest"}},
    "options": {
        "prompt": {"template": "Ticket: {{ticket}}\n{{options}}\nTeam:", "options": {}},
        "vary": {"option_order": "cyclic"},
    },
}


@pytest.mark.parametrize("name", SCORED)
def test_likelihoods_are_averaged_as_the_confirmation_did(bench, name):
    write_lines(bench.folder / "items.jsonl", rows := tickets("items")[:16])
    run = bench.run(items={"count": 4, "reserve": 12}, **SCORED[name])
    flags = ["--vote", 3, *["--calibration", "batch"] * (name == "calibrated")]
    if name == "calibrated":
        assert (
            "confirm" in shotorder("export", run, "--out", bench.new_out(), *flags, code=2).stderr
        )
    private = run.with_name(f"{run.name}-confirm-1-private")
    shotorder("confirm", run, *flags, "--private", private)
    shotorder("audit", run, "--private", f"{run}-private")
    tested, prompt = run / "confirm-1", exported(run, *flags)
    texts = read_lines(private / "prompts.jsonl")
    records = {(x["condition"], x["item"]): x for x in read_lines(tested / "records.jsonl")}
    logprobs = {
        (line["contexts"][0], continuation): score
        for line in texts
        for continuation, score in zip(
            line["continuations"], records[line["condition"], line["item"]]["scores"], strict=True
        )
    }
    analysis, by_id = read_json(tested / "analysis.json"), {str(row["id"]): row for row in rows}
    means = []
    for entry in analysis["answers"]:
        answer, requests = asked(
            prompt,
            by_id[str(entry["item"])],
            lambda x: [logprobs[x["prompt"], said] for said in x["continuations"]],
        )
        assert (answer, len(requests)) == (TEAMS[entry["prediction"]], 3)
        weights = np.exp([records[f"sorted-{n}", entry["item"]]["scores"] for n in (1, 2, 3)])
        means.append(np.log((weights / weights.sum(1, keepdims=True)).mean(0)))
    means = np.array(means) - np.mean(means, 0) * (name == "calibrated")
    assert [x["prediction"] for x in analysis["answers"]] == means.argmax(1).tolist()
    assert prompt.source["held_out"]["accuracy"] == analysis["vote"]["metric"]


def test_equal_scores_of_options_give_one_answer_however_they_arrive(bench):
    rows = [{"id": n} | documents(n, entries(n)) for n in range(9)]
    write_lines(bench.folder / "items.jsonl", rows)
    study = KINDS["options"].study | {"data": {"pool": None, "label": "answer"}, "examples": None}
    study["prompt"] = study["prompt"] | {"choices": None}
    prompt = exported(bench.run(**study), "--vote", 2)
    results = [
        asked(prompt, documents(3, listed), lambda x: [-1.0] * len(x["continuations"]))
        for listed in (entries(3), entries(3)[::-1])
    ]
    assert results[0] == results[1]
    assert results[0][1][0]["continuations"] == [" A", " B", " C", " D", " E"]


def test_a_failed_call_loses_its_vote_and_all_failing_raises(bench, endpoint):
    prompt = exported(run_kind(bench, endpoint, KINDS["options"])[0], "--vote", 5)
    row, replies = documents(3, entries(3)), iter([TimeoutError(), "Hmm", None, "B", "Both"])

    def model(request):
        if isinstance(reply := next(replies, ValueError("down")), Exception):
            raise reply
        return reply

    answer, requests = asked(prompt, row, model)
    assert answer == shown(requests[3])[1]
    with pytest.raises(api.CheckError, match="down"):
        prompt.ask(row, model)


def test_the_async_form_makes_its_calls_at_once(bench, endpoint):
    kind = KINDS["documents"]
    prompt, row = (
        exported(run_kind(bench, endpoint, kind)[0], "--vote", 3),
        documents(3, entries(3)),
    )
    together, in_threads = asyncio.Barrier(3), threading.Barrier(3, timeout=20)

    async def model(request):
        await asyncio.wait_for(together.wait(), 20)
        return kind.model(request)

    def blocking(request):
        in_threads.wait()
        return kind.model(request)

    for each in (model, blocking):
        assert asyncio.run(prompt.ask_async(row, each)) == prompt.ask(row, kind.model)
    with pytest.raises(api.InputError, match="ask_async"):
        prompt.ask(row, model)


def test_an_export_reads_a_reply_as_the_run_did(bench, endpoint):
    endpoint.answer = lambda messages: '{"team": "billing"}'
    run = bench.run(model=HOSTED, scoring=None, generation={"extract": {"json": "team"}})
    prompt = exported(run)
    for reply in ('{"team": "shipping"}', '<think>billing</think>```json\n{"team": "Shipping"}```'):
        assert prompt.read(reply) == prompt.predict(reply) == "shipping"
    assert prompt.read({"role": "assistant", "content": '{"team": "account"}'}) == "account"
    assert prompt.ask({"ticket": "Hello"}, lambda _: '{"team": "account"}') == "account"
    with pytest.raises(api.InputError):
        prompt.read('{"team": "legal"}')


def test_the_voting_rules_on_numbers_small_enough_to_follow():
    answers = np.array([[0, 2, 0], [1, 1, 1], [1, 2, 2], [0, 1, 2]])
    casts = np.array([[1, 0, 1], [1, 1, 1], [1, 1, 1], [1, 1, 1]], bool)
    assert most_agreed(answers[:, None] != answers, casts).tolist() == [0, 1, 2]
    assert borda([[0, 1, 2], [1, 2, 0], [2, 1]]) == [1, 2, 0]
    assert borda([[2, 0], [0, 2]]) == [2, 0]


def test_the_audit_finds_a_changed_vote_and_a_changed_ballot(bench, endpoint):
    run, _ = run_kind(bench, endpoint, KINDS["sentences"])
    shotorder("confirm", run, "--vote", 3)
    path = run / "confirm-1" / "analysis.json"
    analysis, original = read_json(path), path.read_text()
    analysis["vote"]["metric"] += 0.1
    path.write_text(json.dumps(analysis))
    assert "vote.metric" in shotorder("audit", run, code=1).output
    path.write_text(original)
    ballots = read_json(run / "ballots.json")
    next(x for x in ballots["items"].values() if x["answers"][1:])["distances"][1][0] = 0
    (run / "ballots.json").write_text(json.dumps(ballots))
    reseal(run)
    assert "ballots.json" in shotorder("audit", run, "--private", f"{run}-private", code=1).output


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--vote", 0], "from 1"),
        (["--vote", 3, "--by", "accuracy"], "--by"),
        (["--vote", 3, "--choose", "zero"], "nothing to sort"),
        (["--calibration", "batch"], "--vote"),
    ],
)
def test_a_vote_that_makes_no_sense_uses_no_reserved_item(bench, flags, cause):
    run = bench.run()
    assert cause in shotorder("confirm", run, *flags, code=2).stderr
    assert read_json(run / "manifest.json")["reserved_uses"] == []


class Passage:
    def __init__(self, text, score):
        self.text, self.score = text, score


def test_a_field_that_the_prompt_never_shows_has_no_part_in_the_sort(bench, endpoint):
    """A retriever's score follows the order of arrival, and an object's address is random."""

    def scored(texts, kind=dict):
        return [kind(text=text, score=1 / rank) for rank, text in enumerate(texts, 1)]

    rows = [{"question": f"Q{n}", "entries": scored(entries(n)), "a": "x"} for n in range(12)]
    write_lines(bench.folder / "rows.jsonl", rows)
    endpoint.answer = lambda _: "x"
    run = bench.run(
        model=HOSTED,
        data={"pool": None, "id": None, "items": "rows.jsonl", "label": "a"},
        prompt={"template": NUMBERED.replace("{{d}}", "{{d.text}}"), "choices": None},
        items={"count": 4, "reserve": 8},
        vary={"order": {"entries": SHUFFLED}},
        examples=None,
        scoring=None,
    )
    shotorder("confirm", run, "--vote", 3)
    shotorder("audit", run)
    prompt = exported(run, "--vote", 3)
    for texts in map(entries, range(20)):
        forms = scored(texts), scored(texts[::-1]), scored(texts[::-1], Passage)
        first, *others = (prompt.render({"question": "Q", "entries": x}) for x in forms)
        assert others == [first, first]
    shotorder("export", run, "--out", bench.folder / "plain")
    assert api.load_prompt(bench.folder / "plain").source["condition"] == "forward"


def test_a_call_with_broken_arguments_has_no_vote(bench, endpoint):
    run, rows = run_kind(bench, endpoint, KINDS["tools"])
    prompt, row = exported(run, "--vote", 3), rows[3]
    broken = {"tool_calls": [{"function": {"name": "entry3x0", "arguments": '{"city": '}}]}
    replies = iter([broken, broken])
    (call,) = prompt.ask(row, lambda request: next(replies, None) or calling(request))
    assert call["arguments"] == {"city": "Oslo"}
