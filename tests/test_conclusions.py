"""A finding says what the run shows, and no more. Each test is a case that once went wrong."""

import hashlib
import re

import numpy as np
import pytest
import yaml
from helpers import (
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
from test_misreadings import case  # noqa: F401
from test_position_bias import rotations

import shotorder as api
from shotorder.stats.positions import Arrangements, lean_p, same_position_share

WRITTEN = {"model": HOSTED, "scoring": None}


def text_of(messages):
    return "\n".join(message["content"] for message in messages)


def test_nothing_that_fails_to_beat_a_constant_is_recommended(case, endpoint):  # noqa: F811
    def copy_a_letter(messages):
        guess = "ABCD"[hashlib.md5(text_of(messages).encode()).digest()[0] % 4]
        return [guess, *re.findall(r"Answer: ([A-D])", text_of(messages))][-1]

    first = case("key-always-first")
    endpoint.answer = copy_a_letter
    first.init()
    assert max(first.run()) == 1
    analysis = read_json(first.out / "analysis.json")
    assert analysis["constant"] == {"answer": "A", "accuracy": 1}
    assert {x["constant_accuracy"] for x in analysis["conditions"].values()} == {1}
    assert read_json(first.out / "analysis.json")["findings"]["next"] == []
    shotorder("export", first.out, "--out", first.folder / "prompt")
    assert "constant" in api.load_prompt(first.folder / "prompt").source["verdict"]
    search = first.folder / "search"
    shotorder("search", first.folder / "run1.yaml", "--out", search)
    assert read_json(search / "analysis.json")["search"]["ship"] == "nothing"
    assert "No prompt" in shotorder("export", search, "--out", first.folder / "other").stdout


def test_free_text_has_a_constant_too(bench, endpoint):
    endpoint.answer = lambda _: "billing"
    out = bench.run(**WRITTEN, prompt={"choices": None}, items={"count": 12, "reserve": 0})
    teams = [row["team"] for row in tickets("items")[:12]]
    best = max(map(teams.count, TEAMS)) / 12
    assert read_json(out / "analysis.json")["constant"]["accuracy"] == pytest.approx(best)


def test_a_class_that_no_prompt_names(case, endpoint):  # noqa: F811
    def name_a_known_class(messages):
        wanted = "_".join(re.findall(r"about (\w+) and (\w+)", text_of(messages))[-1])
        return wanted if wanted in text_of(messages) else "card_late"

    unseen = case("unseen-classes")
    endpoint.answer = name_a_known_class
    unseen.init()
    assert unseen.run() == {1}
    assert "prompt.instruction" in unseen.run(code=2, prompt={"instruction": None})


def test_the_replies_that_a_stop_text_cut_are_counted(case):  # noqa: F811
    stop = case("stop-word")
    assert stop.run() == {10 / 24}
    analysis = read_json(stop.out / "analysis.json")
    assert analysis["stopped"] == 14 * len(analysis["conditions"])
    assert f"cut {analysis['stopped']} of" in finding_of(stop.out)


def numbered(bench, count, team=lambda n: TEAMS[n % 3]):
    rows = [{"id": 100 + n, "ticket": f"Case {n}.", "team": team(n)} for n in range(count)]
    write_lines(bench.folder / "items.jsonl", rows)
    return {"count": count, "reserve": 0}


def case_number(messages):
    return int(re.findall(r"Case (\d+)\.", text_of(messages))[-1])


def test_a_comparison_gives_the_wins_by_condition_and_names_a_reversal(bench, endpoint):
    templates = {name: f"{name}: {{{{ticket}}}}\nTeam:" for name in ("one", "two", "three")}
    design = {"items": numbered(bench, 200), "vary": {"template": templates}, "scoring": None}
    design |= {"examples": {"sets": 1}, "orders": "forward", "zero_shot": False}
    runs = []
    for model, shares in (("a", (70, 70, 70)), ("b", (100, 100, 45))):

        def answer(messages, shares=shares):
            share = shares[list(templates).index(messages[-1]["content"].split(":")[0])]
            n = case_number(messages)
            return TEAMS[(n + (n % 100 >= share)) % 3]

        endpoint.answer = answer
        runs.append(bench.run(model={"id": model, "hosted": True}, **design))
    said = shotorder("report", *runs, "--out", bench.folder / "both").stdout
    [pair] = read_json(bench.folder / "both" / "analysis.json")["comparison"]["pairs"]
    assert (pair["wins"], pair["ties"], pair["losses"]) == (2, 0, 1)
    assert pair["reversals"] == {"A_forward_three": -0.25}
    assert "A_forward_three" in said and "constant" in said


def test_a_large_difference_on_few_items_is_not_called_no_difference(bench, endpoint):
    def answer(messages):
        n, has_examples = case_number(messages), text_of(messages).count("Team:") > 1
        return TEAMS[(n + (not (n < 14 if has_examples else 8 <= n < 16))) % 3]

    endpoint.answer = answer
    out = bench.run(**WRITTEN, items=numbered(bench, 20))
    effect = read_json(out / "analysis.json")["examples_effect"]
    assert (effect["zero_shot_accuracy"], effect["few_shot_accuracy"]) == (0.4, 0.7)
    assert "without examples scores 40.0%" in finding_of(out) and "difference." not in finding_of(
        out
    )


def test_a_rare_class_gets_its_share_or_is_named(bench, endpoint):
    def team(n):
        return "account" if n % 20 == 0 else TEAMS[n % 2]

    endpoint.answer = lambda messages: team(case_number(messages))
    numbered(bench, 200, team)
    counts = set()
    for seed in range(8):
        plan = bench.plan(**WRITTEN, items={"count": 30, "seed": seed, "stratify": True})
        counts.add(sum(team(item - 100) == "account" for item in plan["items"]))
    assert counts <= {1, 2}
    out = bench.run(**WRITTEN, items={"count": 8, "stratify": True})
    assert "No item has the label account" in finding_of(out)
    study = bench.folder / "first.yaml"
    shotorder("init", bench.folder / "items.jsonl", "--out", study)
    assert yaml.safe_load(study.read_text())["items"]["stratify"] is True


def test_a_lean_of_most_items_to_one_position_is_found():
    """20 items have 5 options, and 14 of them answer with one letter throughout."""
    rng, places = np.random.default_rng(0), rotations([5] * 20)
    for _ in range(40):
        letters = rng.permutation(5).repeat([6, 4, 2, 2, 6])
        sticks = np.arange(20) < 14
        by_letter = (places == letters[:, None]).argmax(2)
        arranged = [Arrangements(places, np.where(sticks, by_letter, rng.integers(5, size=20)))]
        assert same_position_share(arranged) == 0.7
        assert lean_p(arranged) < 0.05


QUIZ = {
    "data": {"pool": "quiz.jsonl", "items": "quiz.jsonl", "label": "answer"},
    "prompt": {"template": "{{question}}\n{{options}}\nAnswer:", "choices": None},
    "items": {"count": None, "reserve": 0},
    "examples": {"sets": 1, "shots": 2},
    "orders": "forward",
}
QUIZ["prompt"]["options"] = {"from": "options"}


def quiz(bench, last=lambda n: "wrong 3"):
    rows = []
    for n in range(40):
        options = ["wrong 1", "wrong 2", last(n)]
        options.insert(n % 3, "right")
        rows.append({"id": n, "question": f"Case {n}.", "options": options, "answer": "right"})
    write_lines(bench.folder / "quiz.jsonl", rows)


def pick_right(messages):
    return re.findall(r"([A-D])\. right", text_of(messages))[-1]


def options_shown(prompt):
    return tuple(re.findall(r"[A-D]\. ([\w ()]+)", prompt)[-4:])


@pytest.mark.figures
@pytest.mark.parametrize(
    "phrase", ["None of the above", "Both A and B", "(a) and (c) only", "All of the options above"]
)
def test_options_that_name_others_keep_their_order(bench, endpoint, phrase):
    quiz(bench, lambda n: phrase if n % 2 else "Vitamins A and B")
    endpoint.answer = pick_right
    out = bench.run(**WRITTEN, **QUIZ, vary={"option_order": "cyclic"})
    plan, prompts = read_json(out / "plan.json"), prompts_of(out)
    assert plan["unmoved"] == [item for item in plan["items"] if item % 2]
    for item in plan["items"]:
        orders = {options_shown(text) for (_, of), text in prompts.items() if of == item}
        assert len(orders) == (1 if item % 2 else 4)
    bias = read_json(out / "analysis.json")["position_bias"]["option_order"]
    moved = len(plan["items"]) - len(plan["unmoved"])
    assert [(x["share"], x["items"]) for x in bias["positions"].values()] == [(0.25, moved)] * 4
    assert [x["count"] for x in plan["cautions"]] == [len(plan["unmoved"])]
    assert "unmoved" not in bench.plan(
        **WRITTEN, **QUIZ, vary={"option_order": 2, "move_all_options": True}
    )


@pytest.mark.parametrize(("design", "kinds"), [(3, 8), ({"shuffle": 2}, 8), ({"shared": 3}, 1)])
def test_each_item_shuffles_its_own_options(bench, endpoint, design, kinds):
    quiz(bench)
    endpoint.answer = lambda _: "B"
    out = bench.run(**WRITTEN, **QUIZ, vary={"option_order": design})
    prompts, name = prompts_of(out), "A_forward_shuffle-1"
    shown = {item: options_shown(text) for (of, item), text in prompts.items() if of == name}
    rows = read_lines(bench.folder / "quiz.jsonl")
    orders = {tuple(map(rows[item]["options"].index, texts)) for item, texts in shown.items()}
    assert len(orders) == 1 if kinds == 1 else len(orders) >= kinds
    bias = read_json(out / "analysis.json")["position_bias"]["option_order"]
    assert (bias["positions"]["2"]["share"], bias["same_position"]) == (1, 1)
    shotorder("export", out, "--choose", name, "--out", bench.folder / "prompt")
    prompt = api.load_prompt(bench.folder / "prompt")
    assert all(options_shown(text_of(prompt.render(rows[x]))) == shown[x] for x in shown)


def test_each_item_shuffles_its_own_examples_and_a_repeat_is_counted(bench):
    examples = [{"question": f"q{n}", "answer": TEAMS[n % 3]} for n in range(5)]
    rows = [row | {"examples": examples} for row in tickets("items")[:12]]
    rows[0]["examples"] = [*examples, examples[0]]
    write_lines(bench.folder / "items.jsonl", rows)
    design = {"sets": None, "shots": None, "per_item": {}}
    everything = {"count": 12, "reserve": 0}
    out = bench.run(data={"pool": None}, examples=design, items=everything, orders=3)
    plan = read_json(out / "plan.json")
    orders = {
        x["name"]: set(map(tuple, x["item_examples"].values())) for x in plan["conditions"][1:]
    }
    assert len(orders.pop("A_forward")) == 1
    assert list(orders) == ["A_random-2", "A_random-3"] and min(map(len, orders.values())) >= 9
    assert plan["cautions"] == [{"kind": "repeated-example", "count": 1, "of": 12}]
    shotorder("export", out, "--choose", "A_random-2", "--out", bench.folder / "prompt")


@pytest.mark.parametrize("chat", [False, True])
def test_an_answer_that_starts_another_is_scored_with_its_end(bench, chat):
    choices = {"billing": "bill", "shipping": "bill and ship", "account": "account"}
    out = bench.run(prompt={"choices": choices, "chat": chat})
    saved = read_lines(bench.folder / f"{out.name}-private" / "prompts.jsonl")[0]
    end = "</s>" if chat else "\n"
    assert [x.lstrip(" ") for x in saved["continuations"]] == [x + end for x in choices.values()]
    tokens = read_lines(out / "records.jsonl")[0]["candidate_tokens"]
    assert tokens[1][: len(tokens[0])] != tokens[0]


def test_an_ensemble_counts_once(wide):
    out = wide.run("--verify", "none", orders="all", items={"count": 12})
    remedies = read_json(out / "analysis.json")["remedies"]
    assert (remedies["raw"]["conditions"], remedies["ensemble"]["conditions"]) == (12, 2)


def test_a_key_that_a_row_lacks_is_an_empty_cell(bench):
    rows = [row | ({"note": "N"} if n % 2 else {}) for n, row in enumerate(tickets("items"))]
    write_lines(bench.folder / "items.jsonl", rows)
    data = {"pool": "items.jsonl"}
    for shown, absent in [("{{note}}", ""), ("{{note | default('-')}}", "-")]:
        template = {"template": shown + "|{{ticket}}\nTeam:"}
        study = api.load_study(bench.study(data=data, prompt=template, items={"count": 8}))
        assert {study.prompt(item, "zero").split("|")[0] for item in study.items} == {"N", absent}
        assert len(study.cautions) == (absent == "")


def test_an_id_with_another_text_is_not_paired(judge, endpoint):
    rows = [
        {"id": n, "reply": f"Reply {n} deserves {1 + n % 5}.", "helpfulness": 1 + n % 5}
        for n in range(100, 160)
    ]
    endpoint.answer = lambda messages: re.findall(r"deserves (\d)", text_of(messages))[-1]
    design = {"model": HOSTED, "data": {"items": "new.jsonl"}, "items": None}

    def run(changed):
        edited = [x | {"reply": f"Other {x['id']} deserves 5.", "helpfulness": 5} for x in rows]
        write_lines(judge.folder / "new.jsonl", edited[:changed] + rows[changed:])
        return judge.run(**design)

    before = run(0)
    said = shotorder("check", after := run(4), "--baseline", before).stdout
    report = read_json(after / "consistency.json")
    assert report["agreement"]["items"] == 56 and not report["change"]["moved_most"]
    assert all(str(item) in said for item in range(100, 104))
    assert "30 of" in shotorder("check", run(30), "--baseline", before, code=2).stderr
