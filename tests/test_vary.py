"""The factors under `vary`. Every run here is verified by lm-eval or read again, and audited."""

import re

import pytest
import yaml
from helpers import (
    HOSTED,
    TEAMS,
    prompts_of,
    read_json,
    read_lines,
    shotorder,
    tickets,
    write_lines,
)

import shotorder as api

TRUST = ["--allow-task-code"]
LISTED = "Ticket: {{ticket}}\n{{options}}\nTeam:"
ONE_SET = {"examples": {"sets": 1, "shots": 2}, "orders": ["forward"], "zero_shot": False}
PLACEHOLDER_NAMES = ["Paris", "Rome", "Oslo", "Bern"]


def quiz(bench, label=lambda options, n: n, **prompt):
    """Rows with three or four options of their own."""
    for name, count in (("pool", 12), ("items", 8)):
        rows = []
        for n in range(count):
            options = PLACEHOLDER_NAMES[: 3 + n % 2]
            question = f"{name} {n}: is it {options[n % 3]}?"
            rows.append({"q": question, "options": options, "answer": label(options, n % 3)})
        write_lines(bench.folder / f"quiz-{name}.jsonl", rows)
    data = {"pool": "quiz-pool.jsonl", "items": "quiz-items.jsonl", "id": None, "label": "answer"}
    listed = {"template": "{{q}}\n{{options}}\nAnswer:", "choices": None}
    prompt = listed | {"options": {"from": "options"}} | prompt
    return ONE_SET | {"data": data, "prompt": prompt, "items": {"count": 6, "reserve": 0}}


def answers_of(out):
    return {(x["condition"], x["item"]): x for x in read_lines(out / "records.jsonl")}


def test_every_factor_is_crossed_verified_and_named(bench):
    vary = {
        "option_order": "reverse",
        "choices": {"plain": TEAMS, "other": ["money", "parcel", "login"]},
        "template": {"short": LISTED, "long": "Request: {{ticket}}\n{{options}}\nSend to:"},
        "instruction": {"none": "", "polite": "Please route it."},
    }
    prompt = {"template": None, "options": {}}
    out = bench.run(prompt=prompt, vary=vary, items={"count": 2}, **ONE_SET | {"zero_shot": True})
    plan, verification = (
        read_json(out / "plan.json"),
        read_json(out / "manifest.json")["verification"],
    )
    assert len(plan["conditions"]) == 32 and plan["option_counts"] == [3, 3]
    assert (verification["records"], verification["finished_prompts"]) == (64, [])
    assert ["zero_short_none_plain_as-given", "zero_long_none_plain_as-given"] in plan["contrasts"]
    prompt = prompts_of(out)["A_forward_long_polite_other_reversed", plan["items"][0]]
    assert prompt.startswith("Please route it.\n\nRequest: ")
    assert prompt.count("\nA. money\nB. parcel\nC. login\nSend to: ") == 2
    assert prompt.endswith("\nA. login\nB. parcel\nC. money\nSend to:")
    table = api.read_run(out).table()
    assert set(table["option_order"].to_pylist()) == {"as-given", "reversed"}
    assert set(table["choices"].to_pylist()) == {"plain", "other"}
    assert set(vary) <= set(read_json(out / "analysis.json")["factor_effects"])


def test_label_words_answer_the_examples_too(bench):
    words = {"plain": TEAMS, "other": ["money", "parcel", "login"]}
    out = bench.run(
        prompt={"choices": None}, vary={"choices": words}, probes=["content-free"], **ONE_SET
    )
    item = read_json(out / "plan.json")["items"][0]
    plain, other = (prompts_of(out)[f"A_forward_{name}", item] for name in words)
    assert (
        other
        == plain.replace("Team: billing", "Team: money").replace("Team: shipping", "Team: parcel")
        != plain
    )


@pytest.mark.parametrize(("design", "levels"), [("cyclic", 4), ("reverse", 2), ("all", 24), (7, 7)])
def test_a_right_answer_is_the_same_answer_under_any_letter(bench, endpoint, design, levels):
    def knows(messages):
        asked = messages[-1]["content"].split("\n\n")[-1]
        return re.search(rf"(\w)\. {re.search('is it (.+)[?]', asked)[1]}", asked)[1]

    endpoint.answer = knows
    out = bench.run(**quiz(bench), model=HOSTED, scoring=None, vary={"option_order": design})
    records = answers_of(out)
    assert len(records) == 6 * levels
    assert all(x["prediction"] == item % 3 for (_, item), x in records.items())
    assert read_json(out / "analysis.json")["factor_effects"]["option_order"]["flip_rate"] == 0
    assert len({x["messages"][-1]["content"].rpartition("\n\n")[0] for x in endpoint.requests}) == 1


@pytest.mark.parametrize(
    ("reply", "position"), [("B", 1), ("(B) Rome", 1), ("Rome", 1), ("B. Oslo", None), ("E", None)]
)
def test_a_reply_may_give_the_mark_or_the_text_but_not_both_apart(bench, endpoint, reply, position):
    study = quiz(bench) | {"model": HOSTED, "scoring": None, "generation": {"repairs": 0}}
    study |= {"examples": {"sets": 2, "shots": 2}}
    plan = bench.plan(**study)
    first, item = plan["conditions"][0]["examples"][0], plan["items"][0]
    is_chosen = re.compile(rf"(?s)pool {first}:.*items {item}:").search
    endpoint.answer = lambda messages: reply if is_chosen(messages[-1]["content"]) else "A"
    assert answers_of(bench.run(**study))["A_forward", item]["prediction"] == position


@pytest.mark.parametrize(
    "label",
    [lambda x, n: n, lambda x, n: x[n], lambda x, n: "abc"[n], lambda x, n: f"({'ABC'[n]})"],
    ids=["position", "text", "letter", "bracketed"],
)
def test_a_label_is_a_text_a_letter_or_a_position(bench, label):
    out = bench.run(**quiz(bench, label), vary={"option_order": "cyclic"})
    assert all(x["gold"] == item % 3 for (_, item), x in answers_of(out).items())
    shifted = read_json(out / "plan.json")["conditions"][3]
    assert shifted["places"] == {"3": [0, 1, 2], "4": [1, 2, 3, 0]}


def test_scores_stay_in_the_order_of_the_data(bench):
    out = bench.run(
        prompt={"template": LISTED, "options": {}}, vary={"option_order": "reverse"}, **ONE_SET
    )
    given, reversed_ = ({x["condition"]: x for x in answers_of(out).values()}).values()
    assert reversed_["candidate_tokens"] == given["candidate_tokens"][::-1]


def test_words_for_rows_with_their_own_options_are_marks(bench):
    marks = {"letters": ["A", "B", "C", "D"], "numbers": ["(1)", "(2)", "(3)", "(4)"]}
    out = bench.run(**quiz(bench), vary={"choices": marks, "option_order": "reverse"})
    prompt = prompts_of(out)["A_forward_numbers_reversed", read_json(out / "plan.json")["items"][0]]
    assert "(1) Paris\n(2) Rome\n(3) Oslo" in prompt and re.search(r"Answer: \(\d\)\n", prompt)
    assert re.search(r"\) Rome\n\(\d\) Paris\nAnswer:$", prompt)


def test_one_at_a_time_departs_from_the_first_levels(bench):
    vary = {"option_order": "cyclic", "instruction": {"none": "", "do": "Route it."}}
    study = {"prompt": {"template": LISTED, "options": {}}, "examples": {"shots": [1, 3]}}
    out = bench.run(vary=vary | {"cross": "one-at-a-time"}, **study)
    assert {x["name"] for x in read_json(out / "plan.json")["conditions"]} == {
        "zero_none_as-given",
        "A_1shot_forward_none_as-given",
        "A_3shot_forward_none_as-given",
        "A_3shot_reverse_none_as-given",
        "A_3shot_forward_none_shift-1",
        "A_3shot_forward_none_shift-2",
        "A_3shot_forward_do_as-given",
        "B_3shot_forward_none_as-given",
    }


def test_a_design_that_is_too_large_names_its_size_and_a_way_out(bench):
    study = quiz(bench) | {"examples": {"sets": 1, "shots": 7, "select": "random"}, "orders": "all"}
    message = bench.refusal(**study, vary={"option_order": "all"})
    assert "120,960 conditions" in message and "one-at-a-time" in message


PAIR = "First: {{a}}\nSecond: {{b}}\nBetter:"


def pairs(bench, sides, **criterion):
    rows = [
        {"a": f"{x['id']} good", "b": f"{x['id']} poor", "better": sides[0]}
        if n % 2
        else {"a": f"{x['id']} poor", "b": f"{x['id']} good", "better": sides[-1]}
        for n, x in enumerate(tickets("items")[:20])
    ]
    write_lines(bench.folder / "pairs.jsonl", rows)
    criteria = [{"name": "better", "requirement": "Which is better?", **criterion}]
    data = {"pool": "pairs.jsonl", "items": "pairs.jsonl", "id": None}
    return ONE_SET | {"data": data, "prompt": {"template": PAIR}, "judge": {"criteria": criteria}}


@pytest.mark.parametrize("others", [{}, {"option_order": "cyclic"}])
def test_a_fair_judges_winner_survives_the_swap(judge, endpoint, others):
    def fair(messages):
        winner = (
            "A" if re.findall(r"First: \S+ (\w+)", messages[-1]["content"])[-1] == "good" else "B"
        )
        return re.search(rf"(\d)\) {winner}\n", messages[0]["content"])[1]

    endpoint.answer = fair
    options = {"A": 1, "tie": 0.5, "B": 0}
    study = pairs(judge, list(options), options=options)
    out = judge.run(**study, model=HOSTED, vary={"swap": ["a", "b"], **others})
    records = answers_of(out).values()
    assert len(records) == 3 * (8 if others else 2)
    assert all(x["prediction"] == x["gold"] for x in records)


def test_a_judge_by_likelihood_takes_every_factor(judge):
    words = {"verdicts": ["MET", "UNMET"], "plain": ["yes", "no"]}
    swap = {"columns": ["a", "b"], "answers": ["MET", "UNMET"]}
    vary = {"swap": swap, "option_order": "reverse", "choices": words}
    out = judge.run(**pairs(judge, ["MET", "UNMET"]), vary=vary, scoring={"verify": "all"})
    item = read_json(out / "plan.json")["items"][0]
    plain, swapped = (
        prompts_of(out)[f"A_forward_plain_reversed_{x}", item] for x in ("unswapped", "swapped")
    )
    assert "one of: CANNOT_ASSESS, no, yes" in plain and "Better: yes" in plain
    assert plain != swapped and plain.rpartition("First")[0] == swapped.rpartition("First")[0]
    first, second = (
        answers_of(out)[f"A_forward_plain_reversed_{x}", item]["candidate_tokens"]
        for x in ("unswapped", "swapped")
    )
    assert second == [first[1], first[0], first[2]]


def lettered_task(bench, **keys):
    study = quiz(bench)
    files = {"test": "quiz-items.jsonl", "train": "quiz-pool.jsonl"}
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": files},
        "test_split": "test",
        "training_split": "train",
        "output_type": "multiple_choice",
        "doc_to_text": "{{q}}\nA. {{options[0]}}\nB. {{options[1]}}\nC. {{options[2]}}\nAnswer:",
        "doc_to_choice": ["A", "B", "C"],
        "doc_to_target": "answer",
    }
    (bench.folder / "quiz.yaml").write_text(yaml.safe_dump(task | keys))
    return study | {"task": "quiz.yaml", "data": None, "prompt": None}


def test_a_lettered_task_keeps_its_letters_and_moves_its_options(bench):
    vary = {"option_order": "cyclic", "template": {"own": "", "other": "Q: {{q}}\n{{options}}\nA:"}}
    out = bench.run(trust=TRUST, **lettered_task(bench), vary=vary)
    plan, verification = (
        read_json(out / "plan.json"),
        read_json(out / "manifest.json")["verification"],
    )
    prompts, item = prompts_of(out), plan["items"][0]
    assert prompts["A_forward_own_shift-1", item].endswith("?\nA. Rome\nB. Oslo\nC. Paris\nAnswer:")
    assert prompts["A_forward_other_shift-2", item].endswith("?\nA. Oslo\nB. Paris\nC. Rome\nA:")
    assert verification["records"] == 36 and len(verification["finished_prompts"]) == 5


def test_a_task_with_no_letters_gets_them_from_a_template(bench):
    study = lettered_task(bench, doc_to_text="{{q}}", doc_to_choice="options")
    vary = {"option_order": "reverse"}
    assert "prompt.options" in bench.refusal(*TRUST, **study, vary=vary)
    vary["template"] = {"listed": "{{q}}\n{{options}}\nAnswer:"}
    out = bench.run(
        trust=TRUST,
        **study | {"prompt": {"template": None, "choices": None, "options": {}}},
        vary=vary,
    )
    assert all(
        x.endswith(". Paris\nAnswer:")
        for (name, _), x in prompts_of(out).items()
        if "reversed" in name
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"vary": {"option_order": "cyclic"}}, "needs prompt.options"),
        ({"vary": {"option_order": "sideways"}}, "unknown order design"),
        ({"prompt": {"options": {}}}, "put {{options}} in it"),
        ({"vary": {"swap": ["ticket", "other"]}}, "shows no column 'other'"),
        ({"vary": {"choices": {"two": ["a", "b"]}}}, "a word for each of 3"),
        ({"vary": {"template": ["{{ticket}}"]}}, "give each level a name"),
        ({"vary": {"template": {"a": "{{ticket}}", "b": "{{ticket}}"}}}, "two levels are the same"),
        ({"vary": {"template": {"a": "{{ticket}}", "b": "{{team}}"}}}, "gives each item's answer"),
        ({"vary": {"template": {"a": "{{ticket}}", "b": "{{tickt}}"}}}, "no column 'tickt'"),
        ({"vary": {"instruction": {"a": "One\\n Two"}}}, "vary.instruction.a has \\n"),
        (
            {"prompt": {"template": LISTED, "options": {"marks": ["A", "B"]}}},
            "a mark for each of 3",
        ),
        (
            {
                "prompt": {
                    "template": LISTED,
                    "choices": None,
                    "options": {"from": ["id", "ticket"]},
                }
            },
            "names of columns",
        ),
        (
            {"prompt": {"template": "{{id}} {{ticket}}"}, "vary": {"swap": ["id", "ticket"]}},
            "can't tell which",
        ),
    ],
)
def test_refusals(bench, changes, expected):
    assert expected in bench.refusal(**changes)


def test_planning_warns_of_text_that_a_factor_contradicts(bench):
    vary = {"choices": {"plain": TEAMS, "other": ["a", "b", "c"]}}
    study = bench.study(prompt={"instruction": "Say billing, shipping or account."}, vary=vary)
    printed = shotorder("run", study, "--out", bench.new_out(), "--plan-only").output
    assert "lists the words of vary.choices.plain" in " ".join(printed.split())
