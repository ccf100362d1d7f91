"""The user's own messages and reply form are sent as written, and read as they say."""

import json
from itertools import chain
from pathlib import Path

import pytest
from helpers import (
    HELPFUL,
    HOSTED,
    ONCE,
    ROOT,
    SMOL,
    TEAMS,
    prompts_of,
    read_json,
    read_lines,
    shotorder,
    write_lines,
)

SYSTEM = 'Grade strictly.  Reply as {"why": "...", "score": N}, not {{"n": 1}}. {# ok #} ü\n'
MESSAGES = [
    {"role": "system", "content": SYSTEM},
    "examples",
    {"role": "user", "content": "{{item}}"},
]
QUALITY = {"name": "quality", "scale": {"min": 1, "max": 5}}
GRADED = [
    {
        "reply": "Good {{item}}",
        "quality": 5,
        "why": 'It\'s "très" <good>',
        "tone": "kind",
        "ok": True,
    },
    {"reply": "Bad", "quality": 1, "why": "1. No", "tone": "rude", "ok": False},
]
WRITTEN = {"model": HOSTED, "scoring": None}
ONE_SET = {"sets": {"A": [0, 1]}, "shots": None}


def own_judge(judge, /, **changes):
    write_lines(judge.folder / "graded.jsonl", GRADED)
    write_lines(judge.folder / "new.jsonl", [{"reply": f"New {n}"} for n in range(1, 6)])
    return {
        "model": HOSTED,
        "data": {"pool": "graded.jsonl", "items": "new.jsonl", "id": None},
        "prompt": {
            "template": "Response: {{reply}}",
            "reply": '{"why": {{why | tojson}}, "score": {{answer}}}',
            "messages": MESSAGES,
        }
        | changes.pop("prompt", {}),
        "judge": {"criteria": [QUALITY]},
        "generation": {"extract": {"json": "score"}},
        "items": None,
        "examples": ONE_SET,
    } | changes


def sent(endpoint):
    return [[(x["role"], x["content"]) for x in each["messages"]] for each in endpoint.requests]


def answers(out):
    return [each["answers"][0] for each in read_lines(out / "records.jsonl")]


def test_a_judge_prompt_reaches_the_endpoint_byte_for_byte(judge, endpoint):
    endpoint.answer = lambda messages: (
        f'<think>1?</think>```json\n{{"why": "1", "score": {messages[-1]["content"][-1]}}}\n```'
    )
    out = judge.run(**own_judge(judge))
    good = [
        ("user", "Response: Good {{item}}"),
        ("assistant", '{"why": "It\'s \\"très\\" <good>", "score": 5}'),
    ]
    bad = [("user", "Response: Bad"), ("assistant", '{"why": "1. No", "score": 1}')]
    expected = [
        [("system", SYSTEM), *examples, ("user", f"Response: New {n}")]
        for examples in ([], good + bad, good + bad, bad + good)
        for n in range(1, 6)
    ]
    assert sorted(sent(endpoint)) == sorted(expected)
    records = read_lines(out / "records.jsonl")
    assert all(each["answers"][0]["score"] == each["item"] + 1 for each in records)
    assert "PASS" in shotorder("check", out, "--min-items", 5).stdout


@pytest.mark.slow
def test_a_real_server_gets_the_prompt_and_the_request(judge, real_server):
    from transformers import AutoTokenizer

    # The model would never give this grade unless the schema reached the server.
    schema = {"type": "object", "properties": {"score": {"const": 2}}, "required": ["score"]}
    form = {"type": "json_schema", "json_schema": {"schema": schema}}
    generation = ONCE | {"extract": {"json": "score"}, "request": {"response_format": form}}
    study = own_judge(judge, model=HOSTED | {"id": SMOL}, generation=generation)
    out = judge.run("--endpoint", real_server, **study | {"items": {"count": 2}})
    assert [each["score"] for each in answers(out)] == [2] * 6
    template = AutoTokenizer.from_pretrained(SMOL).apply_chat_template
    tokens = sum(
        len(template(json.loads(each), add_generation_prompt=True, return_dict=False))
        for each in prompts_of(out).values()
    )
    assert read_json(out / "manifest.json")["calls"]["usage"]["prompt_tokens"] == tokens


def test_examples_and_columns_inside_a_message(judge, endpoint):
    endpoint.answer = lambda _: "Fine. Rating: [[3]]"
    prompt = {
        "instruction": "Use {{these}}.",
        "reply": "{{row.why}} Rating: [[{{answer}}]]",
        "answer_separator": "\n",
        "messages": [
            {"role": "system", "content": "{{examples}}"},
            {"role": "user", "content": "{{instruction}} <r>{{ reply }}</r>"},
        ],
    }
    judge.run(**own_judge(judge, prompt=prompt, generation={"extract": {"regex": r"\[\[(\d)"}}))
    asked = ("user", "Use {{these}}. <r>New 1</r>")
    block = (
        "Response: Bad\n1. No Rating: [[1]]\n\n"
        'Response: Good {{item}}\nIt\'s "très" <good> Rating: [[5]]'
    )
    assert [asked] in sent(endpoint) and [("system", block), asked] in sent(endpoint)


def test_one_reply_grades_each_criterion_in_the_datas_own_words(judge, endpoint):
    endpoint.answer = lambda _: '{"q": 2, "tone": "Rude", "ok": false}'
    criteria = [
        QUALITY | {"extract": {"json": "q"}},
        {"name": "tone", "options": {"kind": 1, "rude": 0}, "extract": {"json": "tone"}},
        {"name": "ok", "extract": {"json": "ok"}},
    ]
    study = own_judge(
        judge,
        prompt={"reply": "{{answer}}"},
        judge={"criteria": criteria, "calls": "all-in-one"},
        generation=None,
    )
    out = judge.run(**study)
    assert len(endpoint.requests) == 15 + 5
    assert ("assistant", "quality: 5\ntone: kind\nok: true") in chain(*sent(endpoint))
    scores = {
        (each["condition"].split("/")[0], each["answers"][0]["score"])
        for each in read_lines(out / "records.jsonl")
    }
    assert scores == {("quality", 2), ("tone", 0), ("ok", 0)}
    assert read_json(out / "plan.json")["criteria"]["tone"]["answers"] == ["kind", "rude"]


def test_the_rubric_goes_only_where_it_is_asked_for(judge, endpoint):
    messages = ["examples", {"role": "user", "content": "{{rubric}}\n{{item}}"}]
    criteria = [QUALITY | {"requirement": "It helps."}]
    prompt = {"messages": messages, "reply": None}
    judge.run(**own_judge(judge, prompt=prompt, judge={"criteria": criteria}, generation=None))
    text = "Criterion (quality): It helps.\nGrade it with one of: 1, 2, 3, 4, 5\nResponse: New 1"
    assert [("user", text)] in sent(endpoint)


@pytest.mark.parametrize(("repairs", "calls", "score"), [(None, 44, 4), (0, 40, None)])
def test_a_repair_is_counted_and_can_be_turned_off(judge, endpoint, repairs, calls, score):
    def answer(messages):
        if "can't be read" in messages[-1]["content"]:
            assert messages[-2] == {"role": "assistant", "content": "Four."}
            return '{"score": 4}'
        return (
            "<think>Hm.</think>Four." if messages[-1]["content"].endswith("3") else '{"score": 4}'
        )

    endpoint.answer = answer
    generation = {"extract": {"json": "score"}, "repairs": repairs}
    study = own_judge(judge, generation={k: v for k, v in generation.items() if v is not None})
    write_lines(judge.folder / "new.jsonl", [{"reply": f"New {n}"} for n in range(10)])
    out = judge.run(**study)
    third = [x["answers"][0] for x in read_lines(out / "records.jsonl") if x["item"] == 3]
    assert [each["score"] for each in third] == [score] * 3
    assert len(endpoint.requests) == calls
    assert {len(each["reply_sha256"]) for each in third} == {1 + (repairs is None)}


def test_classes_after_thinking_or_a_label_are_read(bench, endpoint):
    teams = {x["ticket"]: x["team"] for x in read_lines(bench.folder / "items.jsonl")}

    def answer(messages):
        team = teams[messages[-1]["content"].rpartition("Ticket: ")[2].partition("\n")[0]]
        return f"<think>\nbilling?\n</think>\n\nTeam: {team.title()}"

    endpoint.answer = answer
    out = bench.run(**WRITTEN)
    assert {each["correct"] for each in answers(out)} == {True}
    assert len({each["prediction"] for each in answers(out)}) > 1


def test_reasoning_before_the_answer_with_each_items_own_examples(bench, endpoint):
    def row(n):
        own = [{"question": f"{k} + {n}", "answer": k + n, "work": f"Add {k}."} for k in (50, 60)]
        return {"question": f"{n} + {n}", "answer": 2 * n, "examples": own}

    write_lines(bench.folder / "sums.jsonl", [row(n) for n in (1, 2, 600)])
    endpoint.answer = lambda messages: (
        f"First, 1 step.\nThe answer is {2 * int(messages[-1]['content'].split()[0]):,}.0"
    )
    out = bench.run(
        **WRITTEN,
        data={"pool": None, "items": "sums.jsonl", "id": None, "label": "answer"},
        prompt={
            "template": "{{question}}",
            "choices": None,
            "reply": "{{work}}\nThe answer is {{answer}}",
            "messages": MESSAGES[1:],
        },
        generation={"extract": {"regex": "answer is (.+)"}, "match": "number"},
        items=None,
        examples={"sets": None, "shots": None, "per_item": {}},
    )
    assert [each["correct"] for each in answers(out)] == [True] * 9
    assert [
        *(("user", "60 + 2"), ("assistant", "Add 60.\nThe answer is 62")),
        *(("user", "50 + 2"), ("assistant", "Add 50.\nThe answer is 52"), ("user", "2 + 2")),
    ] in sent(endpoint)


def continuations(out):
    return read_lines(Path(f"{out}-private") / "prompts.jsonl")[0]["continuations"]


@pytest.mark.parametrize("messages", [None, MESSAGES])
def test_likelihoods_score_the_reply_up_to_its_answer(bench, messages):
    out = bench.run(prompt={"reply": '{"team": "{{answer}}", "id": {{id}}}', "messages": messages})
    space = "" if messages else " "
    assert continuations(out) == [f'{space}{{"team": "{team}' for team in TEAMS]
    for (condition, _), prompt in prompts_of(out).items():
        assert prompt.count('", "id": ') == (0 if condition == "zero" else 3)
        assert prompt.startswith(f"<|system|>\n{SYSTEM}</s>" if messages else "Ticket: ")
    assert read_json(out / "manifest.json")["verification"]["records"] == 20


def test_a_grade_that_starts_another_is_scored_with_what_ends_it(judge):
    ten = {"criteria": [QUALITY | {"scale": {"min": 1, "max": 10}}]}
    study = own_judge(judge, model={"id": str(judge.model)}, judge=ten, generation=None)
    study["prompt"]["reply"] = "[[{{answer}}]]"
    assert continuations(judge.run(**study)) == [f"[[{n}]]" for n in range(1, 11)]
    study["prompt"]["reply"] = None
    assert "as 1 does 10" in judge.refusal(**study)


def test_a_label_of_several_lines_is_refused_with_the_expression_that_works(bench, endpoint):
    rows = read_lines(ROOT / "tests" / "cases" / "data" / "worked-answers.jsonl")
    write_lines(bench.folder / "worked.jsonl", rows)
    study = WRITTEN | {
        "data": {"pool": "worked.jsonl", "items": "worked.jsonl", "id": None, "label": "answer"},
        "prompt": {"template": "{{question}}", "choices": None, "reply": "{{row.answer}}"},
        "generation": {"extract": {"regex": "#### (.+)"}},
        "items": None,
        "examples": {"sets": 1, "shots": 1},
    }
    message = bench.refusal(**study)
    assert "several lines" in message
    study["data"]["label"] = json.loads(message.partition("data.label: ")[2])
    endpoint.answer = lambda _: rows[0]["answer"].partition("####")[0] + "#### 999999"
    assert {each["correct"] for each in answers(bench.run(**study))} == {False}


def test_planning_warns_if_the_examples_own_replies_would_be_misread(judge):
    for extract, warns in (({"json": "grade"}, True), ({"json": "score"}, False)):
        study = judge.study(**own_judge(judge, generation={"extract": extract}))
        said = shotorder("run", study, "--plan-only", "--out", judge.new_out()).output
        assert ("2 of 2 examples" in said) == warns


def test_a_slow_regex_stops_the_run(judge, endpoint, monkeypatch):
    monkeypatch.setattr("shotorder.limits.PATTERN_SECONDS", 0.05)
    endpoint.answer = lambda _: "a" * 60
    study = judge.study(**own_judge(judge, generation={"extract": {"regex": "^(a|aa|a)+[bc]"}}))
    assert "Simplify it" in shotorder("run", study, "--out", judge.new_out(), code=2).stderr


def test_options_keep_their_types_and_a_null_temperature_stays_null(judge, endpoint):
    study = judge.study(**own_judge(judge, generation=None))
    options = "{seed: 7, stop: ['7'], logprobs: false, user: null, top_p: 0.5, effort: low}"
    study.write_text(f"{study.read_text()}generation: {{temperature: null, request: {options}}}")
    out, again = judge.new_out(), judge.new_out()
    shotorder("run", study, "--plan-only", "--out", out)
    shotorder("run", out / "plan.json", "--plan-only", "--out", again)
    assert read_json(again / "plan.json")["study"]["generation"]["temperature"] is None
    shotorder("run", "--resume", "--out", again)
    typed = {"seed": 7, "stop": ["7"], "logprobs": False, "user": None, "top_p": 0.5}
    for request in endpoint.requests:
        assert request | typed | {"effort": "low"} == request and "temperature" not in request


def user(content):
    return {"role": "user", "content": content}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"prompt": {"messages": [user("{{item}}")]}}, "place for the examples"),
        ({"prompt": {"messages": ["examples", user("Go")]}}, "{{item}}"),
        ({"prompt": {"messages": ["exampels", user("{{item}}")]}}, "exampels"),
        ({"prompt": {"messages": ["examples", user("{{item}} {{quality}}")]}}, "shows the label"),
        ({"prompt": {"messages": ["examples", user("{{item}} {{replyy}}")]}}, "replyy"),
        ({"prompt": {"messages": ["examples", user("{% if a %}{{item}}")]}}, "prompt.template"),
        ({"prompt": {"instruction": "Be fair."}}, "{{instruction}}"),
        ({"prompt": {"reply": "Thanks."}}, "{{answer}}"),
        ({"prompt": {"reply": "{{wy}} {{answer}}"}}, "wy"),
        ({"prompt": {"chat_options": {"chat_template": "x"}}}, "chat_template"),
        ({"placements": "turns"}, "placements"),
        ({"judge": {"criteria": [QUALITY, HELPFUL]}}, "own `extract`"),
        ({"judge": {"criteria": [QUALITY], "guidelines": "Be fair."}}, "{{rubric}}"),
        ({"prompt": {"messages": None}}, "requirement"),
        ({"generation": {"extract": "middle-line"}}, "last-line"),
        ({"generation": {"extract": {"regex": "("}}}, "no regular expression"),
        ({"generation": {"extract": {"regex": "(a{9999}){9999}"}}}, "multiply"),
        ({"generation": {"extract": {"regex": "a", "json": "b"}}}, "one of"),
        ({"generation": {"match": "number"}}, "question answering"),
        ({"generation": {"request": {"model": "other"}}}, "model"),
        ({"generation": {"request": {"messages": []}}}, "prompt.messages"),
        ({"generation": {"request": {"n": 3}}}, "repeats"),
        ({"generation": None, "model": {"id": "gpt2"}}, "generation"),
    ],
)
def test_what_could_not_work_is_refused(judge, changes, expected):
    study = own_judge(judge, **dict(changes))
    if "id" in changes.get("model", {}):
        study["model"] = {"id": str(judge.model)}
    study["prompt"] = {key: value for key, value in study["prompt"].items() if value}
    assert expected in judge.refusal("--plan-only", **study)
