"""Logged requests: what `init` finds in them, and what is sent."""

import json
import random
import re
import tracemalloc

import pytest
from helpers import ROOT, SMOL, read_json, shotorder, write_lines
from hypothesis import given
from hypothesis import strategies as st
from llama_server import serving
from logs import Log, asking, bfcl_log, nq_log, with_documents
from mock_endpoint import completion, error
from test_entries import TOOLS, calling

import shotorder as api
from shotorder.data.messages import text_of
from shotorder.init.inner_lists import find_lists
from shotorder.prompt.inner_lists import InnerList

PRICE = ("--price", 1, 2)
EXAMPLES = [
    {"role": role, "content": f"{role} example {n}"}
    for n in range(3)
    for role in ("user", "assistant")
]


def first_fact(messages):
    return "".join(re.findall(r"fact \d+-\d+", text_of(messages[-1]))[:1]) or "none"


def as_sent(request):
    return request.get("body", request) | {"model": "mock"}


@pytest.mark.parametrize("source", ["bfcl", "nq"])
def test_two_commands_study_a_real_log(tmp_path, endpoint, public_data, source):
    rows = (bfcl_log if source == "bfcl" else nq_log)(public_data, 12)

    def answer(messages):
        if tools := endpoint.requests[-1].get("tools"):
            return calling(tools[0]["function"]["name"])
        return text_of(messages[-1])[:40]

    endpoint.answer = answer
    log = Log(tmp_path, rows, *PRICE)
    printed = log.run("--max-cost", 2).stdout
    for row in rows:
        assert endpoint.requests.count(as_sent(row)) >= 2
    name = "tools_order" if source == "bfcl" else "numbered_entries_order"
    analysis = read_json(log.out / "analysis.json")
    assert analysis["factor_effects"][name]["flipping_items"] == len(log.flips()) == 12
    assert source == "nq" or analysis["position_bias"][name]["positions"]["1"]["share"] == 1
    page = (log.out / "report.html").read_text()
    assert "accuracy" not in (printed + page).lower() and "requests.jsonl, line" in printed
    shotorder("export", log.out, "--choose", "reverse", "--out", tmp_path / "prompt")
    prompt = api.load_prompt(tmp_path / "prompt")
    sent = [(x["messages"], x.get("tools")) for x in endpoint.requests]
    assert (prompt.render(rows[0]), prompt.tools(rows[0])) in sent
    assert (prompt.render(rows[0]), prompt.tools(rows[0])) != (
        as_sent(rows[0])["messages"],
        as_sent(rows[0]).get("tools"),
    )


@pytest.mark.slow
@pytest.mark.parametrize("source", ["bfcl", "nq"])
def test_two_commands_work_with_a_real_server(
    tmp_path, public_data, llama_program, smol_gguf, source
):
    rows = bfcl_log(public_data, 3)[2:] if source == "bfcl" else nq_log(public_data, 2, documents=2)
    log = Log(tmp_path, rows, *PRICE, model=("--model", SMOL, "--hosted"))
    template = ["--chat-template-file", ROOT / "examples" / "lists" / "tools.jinja"]
    with serving(llama_program, smol_gguf, tmp_path / "server.log", flags=template) as address:
        log.run("--endpoint", address, "--max-cost", 2)
    manifest = read_json(log.out / "manifest.json")
    usage = manifest["calls"]["usage"]
    assert manifest["calls"]["answers"] == usage["replies"] and not manifest["calls"]["failures"]
    assert manifest["cost_usd"] >= (usage["prompt_tokens"] + 2 * usage["completion_tokens"]) / 1e6
    assert ("<tool_call>" in (log.private / "replies.jsonl").read_text()) == (source == "bfcl")


def test_only_the_model_and_stream_change_and_secrets_and_labels_stay_behind(tmp_path, endpoint):
    marked = {"type": "text", "text": "Rules:\n- be kind\n- be brief", "cache_control": {"a": 1}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    kept = {"temperature": 0.7, "top_k": 5, "user": "u1", "tools": [], "n": 2, "stop": None}
    rows = [asking([image, {"type": "text", "text": f"Q{n}"}], [marked], **kept) for n in range(4)]
    dropped = {"stream": True, "stream_options": {}, "api_key": "sk-canary", "label": "yes"}
    twice = json.loads(completion("yes").body)
    twice["choices"] *= 2
    endpoint.answer = lambda _: completion("yes").__class__(json.dumps(twice))
    log = Log(tmp_path, [row | dropped | {"id": n} for n, row in enumerate(rows)])
    log.run()
    forward = [x for x in endpoint.requests if x["messages"][0]["content"] == [marked]]
    assert sorted(map(repr, forward)) == sorted(repr(x) for x in forward if x in map(as_sent, rows))
    assert len(forward) == 8 and "top_k" in log.said
    moved = marked | {"text": "Rules:\n- be brief\n- be kind"}
    assert {repr(x["messages"][0]["content"]) for x in endpoint.requests} == {
        repr([marked]),
        repr([moved]),
    }
    assert not any("sk-canary" in path.read_text() for path in log.private.iterdir())
    assert {x["correct"] for x in read_json(log.out / "summary.json")["conditions"].values()} == {4}


def test_a_limit_is_added_only_under_a_cap_and_a_logged_one_ends_a_reply(tmp_path, endpoint):
    rows = [with_documents(n) for n in range(4)]
    del rows[0]["max_tokens"]
    endpoint.answer = lambda m: completion(
        "a b", "stop" if "Question 0" in text_of(m[-1]) else "length"
    )
    log = Log(tmp_path, rows, *PRICE)
    log.run()
    assert {x.get("max_tokens") for x in endpoint.requests} == {None, 20}
    assert read_json(log.out / "manifest.json")["calls"]["failures"] == {}
    endpoint.requests.clear()
    shotorder("run", log.study, "--out", tmp_path / "capped", "--max-cost", 1)
    assert {x.get("max_tokens") for x in endpoint.requests} == {1024, 20}


def test_a_rejected_field_names_the_key_that_omits_it(tmp_path, endpoint):
    log = Log(tmp_path, [with_documents(n) | {"temperature": 0.2} for n in range(3)])
    endpoint.answer = lambda _: (
        error(400, "Unsupported: temperature") if "temperature" in endpoint.requests[-1] else "ok"
    )
    assert "add temperature to prompt.logged.omit" in log.run(code=2).stderr
    log.change(prompt={"logged": {"omit": ["temperature"]}})
    shotorder("run", log.study, "--out", tmp_path / "again")


@pytest.mark.figures
def test_no_text_of_a_request_reaches_the_run_folder(tmp_path, endpoint):
    def request(n):
        system = (
            "CANARY rules:\n1. canary one\n2. canary two\n\nCanary: a\nOut: b\n\nCanary: c\nOut: d"
        )
        row = asking(f"<doc>canary {n}a</doc><doc>canary {n}b</doc> canary", system, user="canary")
        turns = [x | {"content": f"canary {x['content']}"} for x in EXAMPLES]
        tools = [{"type": "function", "function": {"name": f"canary{k}"}} for k in range(2)]
        messages = [row["messages"][0], *turns, row["messages"][1]]
        return {"custom_id": f"canary-{n}", "body": row | {"messages": messages, "tools": tools}}

    endpoint.answer = lambda messages: text_of(messages[-1])
    log = Log(tmp_path, list(map(request, range(6))))
    log.run()
    assert list(log.keys["vary"]["order"]) == [
        "tools",
        "examples",
        "numbered_entries",
        "examples_2",
        "docs",
    ]
    for path in (log.study, *log.out.iterdir()):
        assert "canary" not in path.read_text().lower(), path
    effects = read_json(log.out / "analysis.json")["factor_effects"]
    assert {name for name, x in effects.items() if x["flip_rate"]} == {"docs_order"}


def test_planted_inputs_are_listed_and_noise_is_marked(tmp_path, endpoint):
    planted, rng, noisy = set(range(0, 200, 10)), random.Random(0), {}

    def answer(messages):
        number = int(re.findall(r"Question (\d+)", messages[-1]["content"])[0])
        reply = first_fact(messages) if number in planted else "steady"
        reply = f"noise {rng.random()}" if rng.random() < 0.02 else reply
        if first_fact(messages).endswith("-0") and re.findall(
            r"-(\d)<", messages[-1]["content"]
        ) == list("0123"):
            noisy.setdefault(number, set()).add(reply)
        return reply

    endpoint.answer = answer
    log = Log(tmp_path, list(map(with_documents, range(200))))
    log.run("--concurrency", 1)
    flips = {int(row["item"]): row for row in log.flips()}
    assert planted <= flips.keys() and len(flips.keys() - planted) <= 0.15 * 180
    marked = {item for item, row in flips.items() if row["identical prompts disagreed"] == "yes"}
    assert marked and marked == {item for item in flips if len(noisy[item]) > 1}
    steady = flips[min(planted - marked)]
    assert steady["input"] == with_documents(int(steady["item"]))["messages"][1]["content"]
    assert steady["reverse"].endswith("-3") and steady["forward"].endswith("-0")
    assert read_json(log.out / "analysis.json")["factor_effects"]["docs_order"]["noise_p"] < 0.01


def test_shared_examples_move_and_a_cache_marker_stays(tmp_path, endpoint):
    def marked(message):
        part = {"type": "text", "text": message["content"], "cache_control": {"type": "x"}}
        return message | {"content": [part]}

    def chat(n):
        history = [{"role": "user", "content": f"hi {n}"}, {"role": "assistant", "content": "yes"}]
        last = {"role": "user", "content": f"Q{n}"}
        return {"messages": [*EXAMPLES[:-1], marked(EXAMPLES[-1]), *history * (n % 3), last]}

    log = Log(tmp_path, list(map(chat, range(6))))
    assert log.keys["prompt"]["lists"] == {"examples": {"turns": 3}}
    log.run()
    for request in endpoint.requests:
        messages = request["messages"]
        assert messages[6:] == chat(int(messages[-1]["content"][1:]))["messages"][6:]
        assert ["cache_control" in str(x) for x in messages[:6]] == [False] * 5 + [True]
        assert all(
            text_of(a)[-1] == text_of(b)[-1]
            for a, b in zip(messages[:6:2], messages[1:6:2], strict=True)
        )
    assert len({text_of(x["messages"][0]) for x in endpoint.requests}) > 1
    log.change(prompt={"lists": {"examples": {"turns": 4}}})
    assert (
        "conversation"
        in shotorder("run", log.study, "--plan-only", "--out", tmp_path / "x", code=2).stderr
    )


def test_the_stages_of_one_conversation_are_no_examples(tmp_path):
    turns = [{"role": x, "content": f"{x} {n}"} for n in range(9) for x in ("user", "assistant")]
    write_lines(path := tmp_path / "log.jsonl", [{"messages": turns[:n]} for n in range(7, 18, 2)])
    said = shotorder("init", path, "--model", "m", "--hosted", "--out", tmp_path / "s.yaml", code=2)
    assert "<doc>" in said.stderr and not (tmp_path / "s.yaml").exists()


@pytest.mark.parametrize(
    "line", ['{"messages": [', '{"prompt": "x"}', '{"messages": "hello"}', "[]"]
)
def test_a_broken_line_is_named(tmp_path, line):
    path = write_lines(tmp_path / "log.jsonl", map(with_documents, range(3)))
    path.write_text(f"{path.read_text()}\n{line}\n")
    said = shotorder("init", path, "--model", "m", "--hosted", "--out", tmp_path / "s.yaml", code=2)
    assert "log.jsonl, line 5" in said.stderr


FORMS = {
    "tags": ("Use <d></d> or <d>...</d> tags.\n", "<d>{text}</d>", "\n---\n"),
    "indexed": ("<all>\n", '<d index="{n}">\n<t>T</t><p>{text}\n- a\n- b</p></d>', "\n"),
    "headed": ("", "Passage {n}:\n<d k='{text}'>x</d>", "\n\n"),
    "brackets": ("Sources:\n", "[{n}] {text}", "\n"),
    "words": ("", "Document [{n}](Title: {text}) more", "\n"),
    "paragraphs": ("", "{n}. {text}\nand {text} again", "\n\n"),
    "bullets": ("Do:\n", "* {text}\n  - {text} too", "\n"),
    "fields": ("Classify.\n\n", "Example {n}:\nText: {text}\nClass: {text}", "\n\n"),
    "pairs": ("", "Q: {text}\nA: {text}", "\n"),
}


@given(st.sampled_from(list(FORMS)), st.permutations(range(4)))
def test_a_found_list_in_another_order_is_what_the_user_would_have_written(form, order):
    opening, entry, gap = FORMS[form]

    def prompt(order, question):
        entries = (entry.format(n=n, text=f"word{k}") for n, k in enumerate(order, 1))
        return [{"role": "user", "content": f"{opening}{gap.join(entries)}\n\nQ: {question}\nA:"}]

    (found,) = find_lists([prompt(range(4), question) for question in "xyz"], None)
    inner = InnerList(found.source, prompt(range(4), "x"))
    assert inner.filled([inner.entries[n] for n in order]) == prompt(order, "x")


def test_two_lists_in_one_message_never_mix():
    text = "Do:\n- a\n- b\nDon't:\n- c\n- d\n- e"
    prompts = [[{"role": "user", "content": text}]] * 2
    found = [InnerList(x.source, prompts[0]).entries for x in find_lists(prompts, None)]
    assert sorted(found) == [["a", "b"], ["c", "d", "e"]]


def test_replies_that_are_positions_are_not_taken_for_flips(tmp_path, endpoint):
    rows = [
        asking(f"1. apple {n}\n2. pear {n}\n3. plum {n}\n\nWhich is a pear?") for n in range(12)
    ]
    endpoint.answer = lambda m: "".join(re.findall(r"(\d)\. pear", m[-1]["content"]))
    log = Log(tmp_path, rows)
    assert "match: ranking" in log.run(code=2).stderr
    log.change(generation={"match": "ranking"})
    shotorder("run", log.study, "--out", out := tmp_path / "ranked", "--reuse", log.out)
    shotorder("audit", out, "--private", f"{out}-private")
    assert (
        read_json(out / "analysis.json")["factor_effects"]["numbered_entries_order"]["flip_rate"]
        == 0
    )


def test_text_replies_flip_although_tools_are_offered(tmp_path, endpoint):
    endpoint.answer = first_fact
    log = Log(
        tmp_path,
        [with_documents(n) | {"tools": [*TOOLS, {"type": "web_search"}]} for n in range(8)],
    )
    log.run()
    effects = read_json(log.out / "analysis.json")["factor_effects"]
    assert (effects["docs_order"]["flipping_items"], effects["tools_order"]["flipping_items"]) == (
        8,
        0,
    )


def test_a_large_log_takes_little_more_memory_than_its_file(tmp_path):
    words = "A passage with an \u2013 in it. " * 20
    rows = [asking("".join(f"<d>{n} {k} {words}</d>" for k in range(10))) for n in range(1_500)]
    log = Log(tmp_path, rows)
    log.change(items={"count": 5, "reserve": 5})
    tracemalloc.start()
    assert len(api.load_study(log.study).items) == 5
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * (tmp_path / "requests.jsonl").stat().st_size
