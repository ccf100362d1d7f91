"""`vary.order`: a column, a list of texts, or a pattern's matches."""

import csv
import json
import re

import pytest
import yaml
from helpers import (
    HELPFUL,
    HOSTED,
    TEAMS,
    finding_of,
    prompts_of,
    read_json,
    read_lines,
    shotorder,
    tickets,
    write_lines,
)
from hypothesis import given
from hypothesis import strategies as st

import shotorder as api
from shotorder.prompt.orders import distinct_orders
from shotorder.prompt.render import Renderer
from shotorder.prompt.style import MovedList, PromptStyle
from shotorder.store.layout import ListSpec
from shotorder.study.designs import Move
from shotorder.study.schema import Message, PromptList

DOCUMENTS = "{% for d in documents %}[{{loop.index}}] {{d}}\n{% endfor %}Question: {{question}}"
EVERY_DESIGN = ["forward", "reverse", "cyclic", "latin", "swap-middle", "move-last", {"shuffle": 2}]
EVERY_DESIGN += [[2, 1, 4, 3], {"move": "gold", "to": [1, 2, 4]}]


def questions(lengths):
    """Item n's answer is in the document at `gold`."""
    return [
        {
            "id": n,
            "question": f"Who is number {n}?",
            "documents": [f"It is name{n}x{k}." for k in range(length)],
            "gold": n % (length or 1),
            "answer": f"name{n}x{n % (length or 1)}",
        }
        for n, length in enumerate(lengths)
    ]


def documents_study(bench, rows, design, **changes):
    write_lines(bench.folder / "items.jsonl", rows)
    return {
        "model": HOSTED,
        "data": {"pool": None, "label": "answer"},
        "prompt": {"template": DOCUMENTS, "choices": None} | changes.pop("prompt", {}),
        "generation": {"match": "contains"},
        "vary": {"order": {"documents": design}},
        **dict.fromkeys(["items", "examples", "scoring"]),
    } | changes


def shown(messages):
    return re.findall(r"name\d+x\d+", messages[-1]["content"])


def by_content(messages):
    names = shown(messages)
    number = int(re.findall(r"number (\d+)", messages[-1]["content"])[-1])
    return f"name{number}x{number % (len(names) or 1)}"


def first_two(messages):
    """It finds the answer only in the first two documents."""
    return " or ".join(shown(messages)[:2]) or "Nobody"


def finding(out):
    return " ".join(read_json(out / "analysis.json")["findings"]["real"])


@pytest.mark.figures
def test_lost_in_the_middle_gives_the_logged_curve(tmp_path, endpoint, public_data):
    logged = read_lines(public_data / "litm-logged" / "gpt-4.1.jsonl")
    replies = {(row["item"], row["gold_index"]): row["reply"] for row in logged}
    rows = {
        row["item"]: {
            "question": f"{row['item']}: {row['question']}",
            "answers": row["gold_answers"].split("|"),
            "gold_index": 0,
            "documents": [{"text": text} for text in ["GOLD", *map(str, range(19))]],
        }
        for row in logged
    }
    write_lines(tmp_path / "questions.jsonl", rows.values())

    def answer(messages):
        text = messages[-1]["content"]
        position, item = re.search(r"(?s)\[(\d+)\] GOLD.*Question: (\d+)", text).groups()
        return replies[int(item), int(position) - 1]

    endpoint.answer = answer
    (study := tmp_path / "study.yaml").write_text("""\
model: {id: mock, hosted: true}
data: {items: questions.jsonl, label: answers}
prompt:
  template: |-
    {% for d in documents %}[{{loop.index}}] {{d.text}}
    {% endfor %}Question: {{question}}
generation: {match: contains}
vary:
  order:
    documents: {move: gold_index, to: [1, 5, 10, 15, 20]}
""")
    shotorder("run", study, "--out", out := tmp_path / "run")
    shotorder("audit", out, "--private", f"{out}-private")
    analysis = read_json(out / "analysis.json")
    assert [x["correct"] for x in analysis["conditions"].values()] == [80, 79, 75, 72, 76]
    curve = analysis["position_curves"]["documents_order"]
    assert [x["position"] for x in curve["points"]] == [1, 5, 10, 15, 20]
    assert [x["accuracy"] for x in curve["points"]] == [0.8, 0.79, 0.75, 0.72, 0.76]
    assert curve["cochran_q"] == pytest.approx(7.49, abs=0.005)
    assert curve["points"][3]["change"]["delta"] == pytest.approx(-0.08)
    assert "documents" in analysis["findings"]["real"][0] and "no conclusion" not in finding(out)
    shotorder("report", out, "--export")
    assert (out / "export" / "documents-order-curve.svg").is_file()
    assert set(api.read_run(out).table()["documents_order"].to_pylist()) == {
        f"at-{n}" for n in (1, 5, 10, 15, 20)
    }


def test_advice_names_the_list_and_the_best_position(bench, endpoint):
    endpoint.answer = first_two
    out = bench.run(
        **documents_study(bench, questions([5] * 20), {"move": "gold", "to": [1, 3, 5]})
    )
    points = read_json(out / "analysis.json")["position_curves"]["documents_order"]["points"]
    assert [x["accuracy"] for x in points] == [1, 0, 0]
    assert "most relevant of the documents first" in finding_of(out)


def test_every_design_works_on_ragged_lists_and_short_ones_are_left_out(bench, endpoint):
    endpoint.answer, lengths = first_two, [4, 3, 2, 1, 0, 4, 4, 3]
    out = bench.run(**documents_study(bench, rows := questions(lengths), EVERY_DESIGN))
    plan, analysis = read_json(out / "plan.json"), read_json(out / "analysis.json")
    orders = {
        key: [int(name[-1]) for name in shown(json.loads(prompt))]
        for key, prompt in prompts_of(out).items()
    }
    assert all(sorted(order) == list(range(lengths[item])) for (_, item), order in orders.items())
    for item, length in enumerate(lengths):
        assert orders["reverse", item] == orders["forward", item][::-1] == [*range(length)][::-1]
        for to in (1, 2, 4) if length else ():
            assert orders[f"at-{to}", item].index(rows[item]["gold"]) == min(to, length) - 1
    assert len({tuple(orders["shuffle-1", item]) for item in (0, 5, 6)}) > 1
    assert {x["kind"]: x["count"] for x in plan["cautions"]} == {
        "short-lists": 2,
        "moved-to-end": 3,
    }
    assert analysis["factor_effects"]["documents_order"]["items"] == 6
    curve = analysis["position_curves"]["documents_order"]
    # At position 4, only the list of two still has its answer among the first two.
    assert [x["accuracy"] for x in curve["points"]] == pytest.approx([1, 1, 1 / 6])


def test_a_model_that_reads_by_content_has_no_flips(bench, endpoint):
    endpoint.answer = by_content
    out = bench.run(**documents_study(bench, questions([4, 3] * 4), "all"))
    effect = read_json(out / "analysis.json")["factor_effects"]["documents_order"]
    assert (effect["levels"], effect["flip_rate"]) == (24, 0)


def test_a_csv_of_lists_gives_the_prompts_of_json_lines(bench, endpoint):
    endpoint.answer, rows = by_content, questions([3, 2, 0, 3])
    study = documents_study(bench, rows, ["reverse", {"move": "gold", "to": 2}])
    with (bench.folder / "items.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"documents": row["documents"] or ""} for row in rows)
    from_csv = bench.run(**study | {"data": study["data"] | {"items": "items.csv"}})
    assert prompts_of(from_csv) == prompts_of(bench.run(**study))


RULES = ["Be brief.", "Never guess.", "Name one team."]


def test_a_list_of_texts_is_scored_verified_and_exported(bench):
    template = "{% for rule in rules %}- {{rule}}\n{% endfor %}Ticket: {{ticket}}\nTeam:"
    out = bench.run(
        prompt={"template": template, "lists": {"rules": RULES}},
        vary={"order": {"rules": 3}},
        examples={"sets": 1, "shots": 1},
        orders="forward",
    )
    manifest, prompts = read_json(out / "manifest.json"), prompts_of(out)
    assert manifest["verification"]["records"] == 24
    assert manifest["verification"]["finished_prompts"] == []
    orders = {}
    for (name, _), prompt in prompts.items():
        *example, first, second, third = re.findall("- (.+)", prompt)
        assert example in ([], RULES)
        orders.setdefault(name.rpartition("_")[2], set()).add((first, second, third))
    # All items share the list, so a condition has one order of it.
    assert [len(of_level) for of_level in orders.values()] == [1, 1, 1]
    assert orders["rules-forward"] == {tuple(RULES)}
    name = read_json(out / "plan.json")["conditions"][-1]["name"]
    shotorder("export", out, "--choose", name, "--out", bench.folder / "prompt")
    row = next(x for x in tickets("items") if (name, int(x["id"])) in prompts)
    assert api.load_prompt(bench.folder / "prompt").render(row) == prompts[name, int(row["id"])]


@pytest.mark.parametrize("placement", [None, "turns", "system-end"])
def test_a_patterns_matches_move_and_the_examples_stay(bench, placement):
    prompt = {
        "instruction": "Rules:\n1. Be brief.\n2. Never guess.\nThanks.",
        "template": "3. Ticket {{id}}\nTeam:",
        "lists": {"rules": {"regex": r"^\d\. (.+)"}},
        "chat": bool(placement),
    }
    out = bench.run(
        prompt=prompt,
        placements=placement,
        vary={"order": {"rules": "reverse"}},
        examples={"sets": 1, "shots": 1},
        orders="forward",
    )
    plan, prompts = read_json(out / "plan.json"), prompts_of(out)
    item, example = plan["items"][0], plan["conditions"][-1]["examples"][0]
    assert re.findall(r"\d\. [\w ]+", prompts["A_forward_rules-reverse", item]) == [
        f"1. Ticket {item}",
        "2. Never guess",
        f"3. Ticket {example}",
        "3. Be brief",
    ]
    assert read_json(out / "manifest.json")["verification"]["records"] == 16


def test_two_lists_vary_in_messages_that_need_no_template(bench, endpoint):
    endpoint.answer = by_content
    prompt = {
        "template": None,
        "lists": {"rules": RULES},
        "messages": [
            {"role": "system", "content": "{{rules | join(' ')}}"},
            {"role": "user", "content": "{{documents | join(' ')}} {{question}}"},
        ],
    }
    study = documents_study(bench, questions([3] * 4), None, prompt=prompt)
    vary = {"order": {"documents": "reverse", "rules": "cyclic"}, "cross": "one-at-a-time"}
    out = bench.run(**study | {"vary": vary})
    system, user = json.loads(prompts_of(out)["rules-cyclic-2", 1])
    assert system["content"] == "Never guess. Name one team. Be brief."
    assert shown([user]) == ["name1x0", "name1x1", "name1x2"]
    effects = read_json(out / "analysis.json")["factor_effects"]
    assert {name: x["levels"] for name, x in effects.items()} == {
        "documents_order": 2,
        "rules_order": 3,
    }


def test_search_confirm_export_and_reuse_take_a_list(bench, endpoint):
    endpoint.answer, rows = first_two, questions([4] * 40)
    for row in rows:
        row["answer"] = f"name{row['id']}x3"
    study = documents_study(bench, rows, ["forward", "reverse"], items={"count": 24, "reserve": 16})
    out = bench.run(**study)
    assert "the reverse of the given one did best" in finding_of(out)
    shotorder("confirm", out)
    use = read_json(out / "confirm-1" / "plan.json")["confirmation"]
    assert (use["baseline"], use["choice"]) == ("forward", "reverse")
    calls = len(endpoint.requests)
    study["vary"] = {"order": {"documents": ["forward", "reverse", "swap-middle"]}}
    bench.run("--reuse", out, **study)
    assert len(endpoint.requests) == calls + 24
    searched = bench.search("--budget", "100%", **study)
    assert read_json(searched / "search.json")["choice"] == "reverse"
    shotorder("export", searched, "--out", bench.folder / "prompt")
    messages = api.load_prompt(bench.folder / "prompt").render(
        {"documents": '["a", "b"]', "question": "?"}
    )
    assert messages == [{"role": "user", "content": "[1] b\n[2] a\nQuestion: ?"}]


def test_a_judge_needs_no_examples_to_have_a_list_reordered(judge, endpoint):
    endpoint.answer = lambda messages: "5" if "brief. Never" in messages[-1]["content"] else "1"
    out = judge.run(
        model=HOSTED,
        data={"pool": None},
        prompt={"template": "{{rules | join(' ')}}\nReply: {{reply}}", "lists": {"rules": RULES}},
        judge={"criteria": [HELPFUL]},
        examples=None,
        items={"count": 10},
        vary={"order": {"rules": "reverse"}},
    )
    assert read_json(out / "analysis.json")["factor_effects"]["rules_order"]["flip_rate"] == 1
    shotorder("check", out, "--min-items", 10, code=1)


def test_options_take_every_design(bench):
    rows = [
        row | {"teams": [*TEAMS, "other"], "gold": TEAMS.index(row["team"])}
        for row in tickets("items")[:12]
    ]
    write_lines(bench.folder / "items.jsonl", rows)
    prompt = {
        "template": "{{ticket}}\n{{options}}\nTeam:",
        "choices": None,
        "options": {"from": "teams"},
    }
    out = bench.run(
        data={"pool": None},
        prompt=prompt,
        examples=None,
        vary={"option_order": EVERY_DESIGN},
        scoring={"verify": 8},
    )
    team_of = {int(row["id"]): row["team"] for row in rows}
    for (name, item), text in prompts_of(out).items():
        assert name != "at-4" or f"D. {team_of[item]}" in text
    assert len(read_json(out / "analysis.json")["position_curves"]["option_order"]["points"]) == 3


@pytest.mark.parametrize(
    ("cells", "changes", "expected"),
    [
        ({"documents": "One text."}, {}, "line 2: the column 'documents' holds 'One text.'"),
        ({"documents": 7}, {}, "line 2: the column 'documents' holds 7"),
        ({"gold": 3}, {}, "indices run from 0 to 2"),
        ({"gold": -1}, {}, "indices run from 0 to 2"),
        ({"gold": None}, {}, "indices run from 0 to 2"),
        ({}, {"documents": {"move": "nowhere", "to": [1, 2]}}, "no column 'nowhere'"),
        ({}, {"documents": {"move": "gold", "to": [1, 4]}}, "the longest list has 3"),
        ({}, {"documents": {"move": "gold", "to": [0, 1]}}, "greater than or equal to 1"),
        ({}, {"documents": [[2, 1]]}, "the longest list has 3"),
        ({}, {"documents": "forward"}, "one order only"),
        ({}, {"docs": "reverse"}, "no column 'docs'"),
        ({}, {"unused": "reverse"}, "is the same in every order of 'unused'"),
        ({}, {"lines": "reverse"}, "no item has two or more matches"),
    ],
    ids=range(13),
)
def test_bad_lists_are_refused_before_any_call(bench, endpoint, cells, changes, expected):
    rows = questions([3] * 3)
    rows[1] |= cells
    lists = {"unused": RULES} | ({"lines": {"regex": "^Question"}} if "lines" in changes else {})
    study = documents_study(bench, rows, {"move": "gold", "to": [1, 3]}, prompt={"lists": lists})
    study["vary"] = {"order": changes} if changes else study["vary"]
    assert expected in bench.refusal(**study) and not endpoint.requests


def test_labels_that_could_be_positions_are_refused(bench, endpoint):
    rows = [row | {"answer": row["gold"] + 1} for row in questions([3] * 6)]
    study = documents_study(bench, rows, "reverse")
    assert "could be positions" in bench.refusal(**study)
    study["data"]["label_kind"] = "text"
    assert len(bench.plan(**study)["conditions"]) == 2
    study = documents_study(bench, rows, "reverse", prompt={"choices": "documents"}, generation={})
    study["data"]["label"] = "gold"
    assert "vary.option_order" in bench.refusal(**study)


def test_examples_need_a_pool(bench):
    assert "data.pool is missing" in bench.refusal(data={"pool": None})


def test_init_varies_a_list_column(bench, endpoint):
    rows = [{key: row[key] for key in row if key != "gold"} for row in questions([3] * 30)]
    study = bench.folder / "started.yaml"
    shotorder("init", write_lines(bench.folder / "a.jsonl", rows), "--out", study)
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | {"model": HOSTED}))
    endpoint.answer = by_content
    shotorder("run", study, "--out", out := bench.new_out())
    conditions = read_json(out / "analysis.json")["conditions"]
    assert {name: x["correct"] for name, x in conditions.items()} == dict.fromkeys(
        ["forward", "reverse", "shuffle-1", "shuffle-2", "shuffle-3"], 30
    )


def test_init_asks_what_to_make_of_a_label_with_fields(bench):
    rows = [{"text": f"Call {n} now", "answer": {"n": n, "vip": n % 2 == 0}} for n in range(30)]
    path, study = write_lines(bench.folder / "a.jsonl", rows), bench.folder / "started.yaml"
    assert "--label answer" in shotorder("init", path, "--out", study, code=2).stderr
    shotorder("init", path, "--out", study, "--label", "answer")
    assert yaml.safe_load(study.read_text())["generation"]["match"] == "json"


def _tool(name):
    return {"type": "function", "function": {"name": name}}


@given(
    kind=st.sampled_from(["column", "tools", "pattern", "pattern in messages"]),
    design=st.sampled_from([*EVERY_DESIGN[:7], "all", 3, Move(move="gold", to=[1, 2, 9])]),
    entries=st.lists(st.text("ab \n{}\\1é", min_size=1), max_size=4, unique=True),
    around=st.text("xy \n{}\\1"),
)
def test_an_order_changes_nothing_but_the_order(kind, design, entries, around):
    """The prompt in any order is the user's own prompt for the list in that order."""
    style = PromptStyle(
        template="{{around}}{% for x in list %}{{loop.index}}<{{x}}>{% endfor %}{{around}}"
    )
    spec = ListSpec("list_order", ("list",))
    if kind == "tools":
        style = PromptStyle(template="{{around}}", chat=True, tools="list")
        entries = list(map(_tool, entries))
    if kind.startswith("pattern"):
        spec = ListSpec("list_order", in_prompt=PromptList(regex="(?s)<(.+?)>"))
    if kind == "pattern in messages":
        contents = "{{around}}{{list and '<' ~ list[0] ~ '>' or ''}}", "{{item}}"
        turns = tuple(Message(role="user", content=content) for content in contents)
        template = "{% for x in list[1:] %}<{{x}}>{{around}}{% endfor %}"
        style = PromptStyle(template=template, chat=True, messages=turns)
    row = {"list": entries, "around": around, "gold": len(entries) // 2}
    for order in distinct_orders([design], [len(entries), 4], seed=0, is_per_item=True):
        moved = Renderer(PromptStyle(**vars(style) | {"lists": (MovedList(spec, order),)}))
        arranged = order.arranged(entries, "item", row)
        assert sorted(map(str, arranged)) == sorted(map(str, entries))
        assert design != "forward" or arranged == entries
        assert moved.assemble(moved.render_item(row, "item")) == Renderer(style).render(
            row | {"list": arranged}
        )


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% for d in documents[:2] %}{{d}} {% endfor %}{{question}}", "other text"),
        ("{% for d in documents %}{{titles[loop.index0]}}: {{d}} {% endfor %}", "by position"),
    ],
)
def test_a_template_that_would_change_more_than_the_order_is_refused(bench, template, cause):
    rows = [row | {"titles": list("abcd")} for row in questions([4] * 3)]
    assert cause in bench.refusal(
        **documents_study(bench, rows, "reverse", prompt={"template": template})
    )


def test_init_does_not_part_two_lists_that_belong_together(tmp_path):
    rows = [
        row | {"titles": [f"On {x}" for x in row["documents"]]} for row in questions([4, 3] * 9)
    ]
    data, shown = write_lines(tmp_path / "items.jsonl", rows), ["documents", "titles", "question"]
    flags = ["--label", "answer", *(x for name in shown for x in ("--text", name))]
    refused = shotorder("init", data, *flags, "--out", tmp_path / "study.yaml", code=2)
    assert "belong together" in refused.stderr


def test_a_label_that_lists_an_arguments_accepted_values_is_refused(bench):
    schema = {"type": "object", "properties": {"side": {"type": "integer"}}}
    tools = [{"name": name, "parameters": schema} for name in ("area", "volume")]
    label = {"name": "area", "arguments": {"side": [5]}}
    rows = [row | {"tools": tools, "answer": label} for row in questions([2] * 3)]
    study = documents_study(bench, rows, [], prompt={"template": "{{question}}", "tools": "tools"})
    study |= {"generation": {"match": "tool-call"}, "vary": {"order": {"tools": "reverse"}}}
    assert "one value" in bench.refusal(**study)
