"""Answers that name a list's entries: tool calls and rankings."""

import json
from math import log2

import pytest
from helpers import (
    CHAT_TEMPLATE,
    HOSTED,
    prompts_of,
    read_json,
    read_lines,
    save_model,
    shotorder,
    write_lines,
)
from mock_endpoint import completion
from test_lists import DOCUMENTS, documents_study, finding, questions, shown

import shotorder as api
from shotorder.data.rows import Item
from shotorder.score.metrics import METRICS

NAMES = ["weather", "stock", "flight", "recipe"]
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in NAMES
]
TOOL_TEMPLATE = "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}" + CHAT_TEMPLATE


def calling(name, **arguments):
    call = {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return completion(None, finish="tool_calls", tool_calls=[call])


def tools_study(bench, count=20, label=None, **changes):
    rows = [
        {"id": n, "ask": f"Use {NAMES[n % 3]} for {n}", "tools": TOOLS[: 3 + n % 2]}
        | {"call": label(n) if label else NAMES[n % 3]}
        for n in range(count)
    ]
    write_lines(bench.folder / "items.jsonl", rows)
    return {
        "model": HOSTED,
        "data": {"pool": None, "label": "call"},
        "prompt": {"template": "{{ask}}", "choices": None, "tools": "tools"}
        | changes.pop("prompt", {}),
        "vary": {"order": {"tools": "cyclic"}},
        **dict.fromkeys(["items", "examples", "scoring"]),
    } | changes


def offered(endpoint):
    return [tool["function"]["name"] for tool in endpoint.requests[-1]["tools"]]


def asked_for(messages):
    _, name, _, number = messages[-1]["content"].split()
    return name, int(number)


@pytest.mark.figures
def test_a_model_that_calls_the_first_tool_follows_position(bench, endpoint):
    endpoint.answer = lambda _: calling(offered(endpoint)[0])
    out = bench.run(**tools_study(bench))
    analysis = read_json(out / "analysis.json")
    bias = analysis["position_bias"]["tools_order"]
    assert [x["share"] for x in bias["positions"].values()] == pytest.approx([1, 0, 0, 0])
    assert [x["accuracy"] for x in bias["positions"].values()] == [1, 0, 0, 0]
    assert bias["same_position"] == 1 and bias["p"] < 0.001
    assert analysis["entry_agreement"]["tools_order"]["name_flip_rate"] == 1
    assert "position 1. It gets 100.0%" in " ".join(analysis["findings"]["real"])


def test_a_model_that_calls_by_content_has_no_flips(bench, endpoint):
    endpoint.answer = lambda messages: calling(
        asked_for(messages)[0], n=asked_for(messages)[1], z=0
    )
    out = bench.run(
        **tools_study(bench, label=lambda n: {"name": NAMES[n % 3], "arguments": {"n": n}})
    )
    analysis = read_json(out / "analysis.json")
    assert {x["correct"] for x in analysis["conditions"].values()} == {20}
    assert analysis["factor_effects"]["tools_order"]["flip_rate"] == 0
    assert analysis["position_bias"]["tools_order"]["p"] == 1
    assert "weather" not in "".join(path.read_text() for path in out.iterdir())
    shotorder("export", out, "--choose", "cyclic-2", "--out", bench.folder / "prompt")
    row = {"ask": "Hi", "tools": [tool["function"] for tool in TOOLS]}
    assert api.load_prompt(bench.folder / "prompt").tools(row) == [*TOOLS[1:], TOOLS[0]]


def test_arguments_flip_apart_from_names_and_no_call_is_an_answer(bench, endpoint):
    def answer(messages):
        name, number = asked_for(messages)
        return "I can't." if number < 4 else calling(name, first=offered(endpoint)[0])

    endpoint.answer = answer
    out = bench.run(**tools_study(bench, label=lambda n: "none" if n < 2 else NAMES[n % 3]))
    analysis = read_json(out / "analysis.json")
    assert {x["correct"] for x in analysis["conditions"].values()} == {18}
    assert analysis["factor_effects"]["tools_order"]["flip_rate"] == 0.8
    assert analysis["entry_agreement"]["tools_order"]["name_flip_rate"] == 0


@pytest.mark.parametrize("source", ["list", "file"])
def test_all_items_can_share_their_tools(bench, endpoint, source):
    endpoint.answer = lambda messages: calling(asked_for(messages)[0])
    (bench.folder / "tools.json").write_text(json.dumps(TOOLS))
    prompt = {"tools": TOOLS if source == "list" else "tools.json"}
    out = bench.run(**tools_study(bench, 4, prompt=prompt, vary={"order": {"tools": "reverse"}}))
    assert {json.dumps(x["tools"]) for x in endpoint.requests} == set(
        map(json.dumps, [TOOLS, TOOLS[::-1]])
    )
    (bench.folder / "tools.json").unlink()
    shotorder("audit", out)


def test_a_local_chat_template_gets_the_tools(bench, tmp_path):
    model = {"id": str(save_model(tmp_path / "with-tools", chat_template=TOOL_TEMPLATE))}
    study = tools_study(bench, 3, prompt={"choices": NAMES}, model=model, scoring={"verify": "all"})
    out = bench.run(**study)
    assert prompts_of(out)["cyclic-2", 0].startswith("stock;flight;weather;<|user|>")
    assert read_json(out / "manifest.json")["verification"]["records"] == 12
    assert "doesn't show tools" in bench.refusal(**study | {"model": {"id": str(bench.model)}})


def test_bad_tools_and_labels_are_refused(bench, endpoint):
    assert "names no tool" in bench.refusal(**tools_study(bench, label=lambda _: "wether"))
    twice = tools_study(bench, prompt={"tools": [*TOOLS, TOOLS[0]]})
    assert "2 tools that are called 'weather'" in bench.refusal(**twice)
    assert "no function with a name" in bench.refusal(
        **tools_study(bench, prompt={"tools": [{"a": 1}]})
    )
    assert not endpoint.requests


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('<tool_call>\n{"name": "stock", "arguments": {"n": 1.0}}\n</tool_call>', True),
        ('{"name": "stock", "parameters": {"n": 1, "more": 2}}', True),
        ('[TOOL_CALLS][{"name": "stock", "arguments": "{\\"n\\": 1}"}]', True),
        ('```json\n{"name": "stock", "arguments": {"n": 1}}\n```', True),
        ('<tool_call>{"name": "stock", "arguments": {"n": 2}}</tool_call>', False),
        ('<tool_call>{"name": "stock", "arguments": "{broken"}</tool_call>', None),
        ('<tool_call>{"name": "invented", "arguments": {"n": 1}}</tool_call>', False),
        ('[{"name": "stock", "arguments": {"n": 1}}, {"name": "flight", "arguments": {}}]', False),
        ('You could send {"name": "stock", "arguments": {"n": 1}} yourself.', False),
        ('<tool_call>{"name": "stock", "argu', None),
        ("[stock(n=1)]", None),
    ],
)
def test_calls_are_read_as_models_write_them(reply, expected):
    labels = ['{"name": "stock", "arguments": {"n": 1}}']
    metric = METRICS["tool-call"].for_item(Item(0, {}, "", (), 0, entries=tuple(NAMES)))
    answer = metric.answer(reply, labels, False)
    assert (answer and metric.is_right(answer, labels)) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("[2] > [3] > [1]", [2, 3, 1]),
        ("Ranking: 2, 3, 1.", [2, 3, 1]),
        ("[2, 3, 1]", [2, 3, 1]),
        ("[2][3][2]", [2, 3]),
        ("Document 3", [3]),
        ("1. [2] It fits.\n2. [3]\n3. [1]", [2, 3, 1]),
        ("1. Document 2\n2. Document 1", [2, 1]),
        ("2\n3\n1", [2, 3, 1]),
        ("[1] is off topic.\n**[2] > [3]**", [2, 3]),
        ("[1] is worse than [2]", None),
        ("1. Paris\n2. Rome", None),
        ("[1] > [2]\n[2] > [1]", None),
        ("[0] > [1] > [2]", None),
        ("[4] > [1]", None),
    ],
)
def test_a_ranking_is_read_only_if_it_can_mean_one_thing(reply, expected):
    metric = METRICS["ranking"].for_item(Item(0, {}, "", (), 0, shown=(0, 1, 2)))
    answer = metric.answer(reply, (), False)
    assert (answer and [entry + 1 for entry in metric.entries(answer)]) == expected


def ranking_study(bench, label, **changes):
    rows = [row | {"answer": label(row)} for row in questions([4] * 12)]
    return documents_study(bench, rows, "cyclic", generation={"match": "ranking"}, **changes)


def by_name(messages):
    """It ranks the documents as the data has them, wherever they stand."""
    names = shown(messages)
    return " > ".join(f"[{names.index(name) + 1}]" for name in sorted(names))


@pytest.mark.parametrize(
    "label",
    [
        lambda row: [0, 2],
        lambda row: "[0, 2]",
        lambda row: {"0": 1, "2": 1, "3": 0},
        lambda row: row["documents"][::2],
    ],
    ids=["indices", "text of indices", "grades", "entries"],
)
def test_a_ranking_by_content_has_no_flips(bench, endpoint, label):
    endpoint.answer = by_name
    out = bench.run(**ranking_study(bench, label))
    analysis, ndcg = read_json(out / "analysis.json"), (1 + 1 / log2(4)) / (1 + 1 / log2(3))
    assert api.read_run(out).table()["metric"].to_pylist() == pytest.approx([ndcg] * 60, abs=1e-6)
    assert analysis["factor_effects"]["documents_order"]["flip_rate"] == 0
    assert analysis["entry_agreement"]["documents_order"]["kendall_tau"] == 1
    assert {tuple(x["answers"][0]["entries"]) for x in read_lines(out / "records.jsonl")} == {
        (0, 1, 2, 3)
    }


def test_a_ranking_that_repeats_the_order_shown_follows_position(bench, endpoint):
    endpoint.answer = lambda _: "[1] > [2] > [3] > [4]"
    out = bench.run(**ranking_study(bench, lambda row: row["gold"]))
    analysis = read_json(out / "analysis.json")
    assert analysis["factor_effects"]["documents_order"]["flip_rate"] == 1
    assert analysis["position_bias"]["documents_order"]["positions"]["1"]["share"] == 1
    # A rotation by one keeps 3 of 6 pairs in order, and one by two keeps 2.
    tau = analysis["entry_agreement"]["documents_order"]["kendall_tau"]
    assert tau == pytest.approx((4 * 0 + 2 * -1 / 3) / 6)
    for outcome in analysis["conditions"].values():
        assert outcome["accuracy"] == pytest.approx(outcome["constant_accuracy"], abs=1e-6)
    assert "use examples" not in finding(out)


def test_a_rankings_label_is_never_guessed(bench, endpoint):
    endpoint.answer = by_name
    study = ranking_study(bench, lambda row: 1 + row["id"] % 2)
    assert "from-0 or from-1" in bench.refusal(**study)
    study["data"]["label_kind"] = "from-1"
    assert read_json(bench.run(**study) / "summary.json")["conditions"]["forward"]["correct"] == 6
    assert "names each relevant entry once" in bench.refusal(
        **ranking_study(bench, lambda _: [0, 1, 0, 0])
    )
    assert "names no entry" in bench.refusal(**ranking_study(bench, lambda _: [0, 4]))
    from_zero = {"template": DOCUMENTS.replace("loop.index", "loop.index0")}
    assert "from 1" in bench.refusal(**ranking_study(bench, lambda _: 0, prompt=from_zero))
