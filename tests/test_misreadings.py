"""Replies and data that other evaluation tools have misread. Each gets its right result."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
import yaml
from helpers import (
    HOSTED,
    ROOT,
    TEAMS,
    merged,
    prompts_of,
    read_json,
    read_lines,
    shotorder,
    tickets,
    write_lines,
)
from test_reading import choice, grade, outcome, readers

import shotorder as api
from shotorder.data.rows import Item


class Case:
    """A folder of tests/cases/faults, with a mock that gives its scripted replies."""

    def __init__(self, name, tmp_path, endpoint):
        self.folder = shutil.copytree(ROOT / "tests" / "cases" / "faults" / name, tmp_path / name)
        self.study, self._runs = self.folder / "own.yaml", 0
        script = self.folder / "replies.json"
        replies = read_json(script) if script.exists() else {"": "True"}

        def answer(messages):
            text = "\n".join(x["content"] for x in messages if x["role"] != "assistant")
            last = max((x for x in replies if x in text), key=lambda x: (text.rfind(x) + len(x), x))
            return replies[last]

        endpoint.answer = answer

    def init(self, *flags, code=0):
        self.study = self.folder / "study.yaml"
        data = next(self.folder.glob("data.*"))
        return shotorder("init", data, "--out", self.study, *flags, code=code).output

    def run(self, code=0, **changes):
        study = merged(yaml.safe_load(self.study.read_text()), {"model": HOSTED} | changes)
        self._runs += 1
        self.out, path = self.folder / f"run{self._runs}", self.folder / f"run{self._runs}.yaml"
        path.write_text(yaml.safe_dump(study))
        said = shotorder("run", path, "--out", self.out, code=code).output
        if code:
            return said
        shotorder("audit", self.out, "--private", f"{self.out}-private")
        return {x["accuracy"] for x in read_json(self.out / "summary.json")["conditions"].values()}


@pytest.fixture
def case(tmp_path, endpoint):
    return lambda name: Case(name, tmp_path, endpoint)


def test_a_grade_that_is_only_mentioned_later_is_not_taken(case):
    later = case("later-grade")
    later.init("--judge", later.folder / "prompt.txt", "--model", "mock", "--hosted")
    said = later.run(code=2)
    assert "unparseable" in said and "take: first" in said
    regex = yaml.safe_load(later.study.read_text())["generation"]["extract"]["regex"]
    assert later.run(generation={"extract": {"regex": regex, "take": "first"}}) == {1}


@pytest.mark.parametrize(
    ("reply", "take", "expected"),
    [
        ("Score: 2. With detail, Score: 3", None, "unparseable"),
        ("Score: 2. With detail, Score: 3", "first", 2),
        ("Score: 2. With detail, Score: 3", "last", 3),
        ("Score: 2. To repeat, Score: 2", None, 2),
    ],
)
def test_matches_that_differ_need_take(reply, take, expected):
    assert grade(reply, extract={"regex": r"Score: (\d)", "take": take}) == expected


def test_an_invented_next_question_is_cut_off(case):
    run_on = case("run-on-reply")
    run_on.init()
    assert run_on.run() == {1}


@pytest.mark.parametrize(
    ("reply", "is_right"),
    [
        ("#### 13\nQuestion: And 5 - 1?\nAnswer: #### 4", True),
        ("Question: 10 + 3?\nSo #### 13", True),
        ("Let me see.\n\nQuestion: 10 + 3?\nSo #### 13", True),
        ("No idea.\n\nQuestion: And 20 - 7?\nAnswer: #### 13", None),
    ],
)
def test_only_another_question_ends_a_reply(reply, is_right):
    extract = {"regex": "#### (.+)", "take": "last"}
    reader = readers(
        prompt={"template": "Question: {{x}}\nAnswer:"}, generation={"extract": extract}
    )
    item = Item(0, {}, "Question: 10 + 3?\nAnswer:", ("13",), 0, ("13",))
    assert reader.run.read(reply, item, None).correct is is_right


def test_an_article_is_no_letter(case):
    assert "unparseable" in case("article-as-letter").run(code=2)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        *((x, None) for x in ("a heron (C)", "A heron (C)", "A, B, C, D", "A B C D", "A, B, or C")),
        *(
            (x, "A")
            for x in ("a", "A because it flies", "A is right", "A. A heron", "A, as I see it")
        ),
    ],
)
def test_a_letter_is_read_only_where_it_is_one_answer(reply, expected):
    extract = {"regex": "(?i)Answer: ([A-D])"}
    assert choice(f"Answer: {reply}", tuple("ABCD"), extract=extract) == expected


def test_an_answer_of_several_parts_needs_them_all(case):
    parts = case("several-parts")
    assert "match: set" in parts.init()
    parts.run(generation={"match": "set"})
    # Only the odd rows' replies have both parts.
    records = read_lines(parts.out / "records.jsonl")
    assert all(x["answers"][0]["correct"] == bool(x["item"] % 2) for x in records)
    example = next(x for (name, _), x in prompts_of(parts.out).items() if name == "A_forward")
    assert "Answer: " in example and ", " in example.partition("Answer: ")[2].partition("\\n")[0]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        *((x, "right") for x in ("Toad, lynx", "A lynx and a toad.", '["toad", "lynx"]')),
        *((x, "right") for x in ("- lynx\n- toad", "lynx; toad; lynx", "lynx, and toad")),
        *((x, "wrong") for x in ("lynx", "lynx, toad, newt", "newt and vole")),
        *((x, "unreadable") for x in ("They are lynx and toad", "- lynx", "lynx\nOr toad?")),
    ],
)
def test_sets(reply, expected):
    assert outcome(reply, "lynx, toad", match="set") == expected


@pytest.mark.parametrize(
    ("reply", "label", "expected"),
    [
        ("It was\nTHE Beatles, I think.", "the beatles", "right"),
        ("It was the Rolling Stones.", "the beatles", "wrong"),
        ("Vitamin B", "A", "wrong"),
        ("Vitamin A", "A", "right"),
    ],
)
def test_contains(reply, label, expected):
    assert outcome(reply, label, match="contains") == expected


def test_contains_gives_the_published_figures(public_data):
    reader, right = readers(generation={"match": "contains"}), dict.fromkeys([0, 4, 9, 14, 19], 0)
    for row in read_lines(public_data / "litm-logged" / "gpt-4.1.jsonl"):
        labels = tuple(row["gold_answers"].split("|"))
        right[row["gold_index"]] += reader.read(row["reply"], labels).correct
    assert list(right.values()) == [80, 79, 75, 72, 76]


def test_init_compares_the_first_line_as_it_says(bench, endpoint):
    rows = [{"question": f"Who wrote book {n}?", "answer": f"Author {n}"} for n in range(30)]
    study = bench.folder / "first.yaml"
    shotorder("init", write_lines(bench.folder / "books.jsonl", rows), "--out", study)
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | {"model": HOSTED}))
    endpoint.answer = lambda x: f"Author {x[-1]['content'].split()[-2][:-1]}\nIt is on the cover."
    shotorder("run", study, "--out", out := bench.new_out())
    assert {x["accuracy"] for x in read_json(out / "summary.json")["conditions"].values()} == {1}


def test_keys_that_could_count_from_0_or_1_are_asked_about(case):
    keys = case("answer-key-base")
    assert "data.label_kind" in keys.init()
    assert "data.label_kind to from-0 for the first, or to from-1" in keys.run(code=2)
    assert keys.run(data={"label_kind": "from-1"}) == {1}
    assert keys.run(data={"label_kind": "from-0"}) == {0}


def test_keys_over_options_that_are_numbers_are_asked_about(bench):
    rows = [{"q": f"Q{n}?", "options": ["2", "0", "1"], "key": n % 3} for n in range(30)]
    write_lines(bench.folder / "keys.jsonl", rows)
    data = {"pool": "keys.jsonl", "items": "keys.jsonl", "id": None, "label": "key"}
    prompt = {"template": "{{q}}", "choices": "options"}
    assert "to text for the first, or to from-0" in bench.refusal(data=data, prompt=prompt)
    for kind, golds in (("text", [1, 2, 0]), ("from-0", [0, 1, 2])):
        out = bench.run("--verify", "none", data=data | {"label_kind": kind}, prompt=prompt)
        assert all(x["gold"] == golds[x["item"] % 3] for x in read_lines(out / "records.jsonl"))


def test_a_class_with_another_name_in_each_file_is_refused(case):
    files = case("split-spelling").folder
    flags = ["--items", files / "data.csv", "--out", files / "study.yaml"]
    said = shotorder("init", files / "train.csv", *flags, code=2).stderr
    assert "'Unknown'" in said and "'Uncertain'" in said


@pytest.mark.parametrize("as_csv", [False, True])
def test_init_shows_a_list_of_premises_as_text(case, as_csv):
    premises = case("list-context")
    if as_csv:
        data = premises.folder / "data.jsonl"
        pd.DataFrame(read_lines(data)).to_csv(data.with_suffix(".csv"), index=False)
        data.unlink()
    premises.init()
    premises.run()
    (_, item), prompt = next(x for x in prompts_of(premises.out).items() if x[0][0] == "forward")
    asked = json.loads(prompt)[-1]["content"]
    assert asked.startswith(f"Premises:\nAll boxes on shelf {item} are ")
    assert f".\nBox {item} is on shelf {item}.\nConclusion: " in asked


def test_init_takes_rows_of_messages(case):
    chat = case("chat-rows")
    chat.init()
    assert chat.run() == {1}
    assert "system: Answer Y or N.\\nuser: Is " in next(iter(prompts_of(chat.out).values()))


def test_the_label_may_be_one_of_the_options(case):
    distractors = case("distractor-columns")
    assert distractors.run() == {1}
    shown = {"template": "{{question}} {{right}}\n{{options}}\nAnswer:"}
    assert "shows the label" in distractors.run(code=2, prompt=shown)


def test_a_template_may_not_draw_at_random(bench):
    for template in ("{{ticket.split() | random}}", "{{[ticket] | map('random') | join}}"):
        assert "vary" in bench.refusal(prompt={"template": template})


def save_csv(path, rows, encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


def test_a_stray_quotation_mark_is_refused_and_a_cell_of_two_lines_is_not(bench):
    rows = [{"ticket": f"Ticket number {n}", "team": TEAMS[n % 3]} for n in range(30)]
    rows[3]["ticket"] = "Hello, there\nwhere is it"
    path, data = save_csv(bench.folder / "p.csv", rows), {"pool": "p.csv", "id": None}
    said = shotorder("run", bench.study(data=data), "--plan-only", "--out", bench.new_out())
    assert "Warning" not in said.output
    stray = path.read_text().replace("Ticket number 8,", '"Ticket number 8,')
    path.write_text(stray.replace("number 10,", 'number 10",'))
    assert "line 11: a quotation mark joins 3 lines" in bench.refusal(data=data)


def test_missing_cells_are_empty_and_false_in_files_and_in_the_api(bench):
    frame = pd.DataFrame(tickets("items"))
    frame["ticket"] = [text.encode() for text in frame["ticket"]]
    frame["note"] = pd.array([None if n % 2 else "urgent" for n in frame.index], "string")
    frame["cost"] = [np.nan if n % 3 else 1.5 for n in frame.index]
    frame["tags"] = [np.array(["new", f"tag{n}"]) for n in frame.index]
    frame.to_parquet(bench.folder / "all.parquet")
    write_lines(bench.folder / "nan.jsonl", [x | {"cost": np.nan} for x in tickets("pool")])
    template = "{{ticket}} [{{note}}] {{cost or 'free'}} {% if tags %}{{tags[1]}}{% endif %}\nTeam:"
    data = {"pool": "all.parquet", "items": "all.parquet"}
    out = bench.run(data=data, prompt={"template": template}, items={"count": 12})
    shotorder("export", out, "--choose", "A_forward", "--out", bench.folder / "export")
    exported, rows = api.load_prompt(bench.folder / "export"), frame.set_index("id")
    for (name, item), prompt in prompts_of(out).items():
        assert not any(mark in prompt for mark in ("nan", "NaN", "<NA>", "b'", "None"))
        assert name != "A_forward" or exported.render(rows.loc[str(item)].to_dict()) == prompt
    data = {"pool": "nan.jsonl", "items": "nan.jsonl"}
    out = bench.run(data=data, prompt={"template": "{{ticket}} {{cost or 'free'}}\nTeam:"})
    assert all(prompt.endswith(" free\nTeam:") for prompt in prompts_of(out).values())


def save_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            sheet.write_row(0, 1, ["Support tickets"] if rows else [])
            for number, row in enumerate([*rows[:1], *(row.values() for row in rows)], 2):
                sheet.write_row(number, 1, list(row))
    return path


def test_a_workbook_and_a_windows_csv_give_the_plan_of_a_clean_csv(bench):
    rows = [x | {"id": int(x["id"]), "size": int(x["id"]) / 4} for x in tickets("pool")]
    rows = [x | {"size": int(x["size"]) if x["size"].is_integer() else x["size"]} for x in rows]
    rows = [x | {"ticket": f'Caf\u00e9 \u2013 "{x["ticket"]}",\nthanks'} for x in rows]
    save_csv(bench.folder / "clean.csv", rows)
    save_csv(bench.folder / "excel.csv", rows, "cp1252")
    save_workbook(bench.folder / "book.xlsx", tickets=rows, empty=[])

    def plan(name, **data):
        prompt = {"template": "{{ticket}} ({{size}})\nTeam:"}
        planned = bench.plan(data={"pool": name, "items": name} | data, prompt=prompt)
        del planned["study"]["data"]
        return planned

    assert plan("book.xlsx") == plan("excel.csv", encoding="cp1252") == plan("clean.csv")
    assert "data.encoding" in bench.refusal(data={"pool": "excel.csv"})
    assert "no text encoding" in bench.refusal(data={"encoding": "base64"})
    save_workbook(bench.folder / "two.xlsx", first=rows, second=rows)
    assert "several sheets" in bench.refusal(data={"pool": "two.xlsx"})
    (bench.folder / "broken.xlsx").write_text("id,ticket")
    assert "not a readable workbook" in bench.refusal(data={"pool": "broken.xlsx"})
    for name, flags in (("book.xlsx", []), ("excel.csv", ["--encoding", "cp1252"])):
        study = bench.folder / f"{name}.yaml"
        shotorder("init", bench.folder / name, "--out", study, "--model", bench.model, *flags)
        assert (
            "Caf\u00e9" in shotorder("run", study, "--plan-only", "--out", bench.new_out()).stdout
        )


def test_a_score_file_may_be_a_workbook_or_a_windows_csv(gate, tmp_path):
    rows = [
        {"test_item_id": f"caf\u00e9 {n}", "example_config_id": name, "score": n % 5 / 4}
        for n in range(60)
        for name in "ABC"
    ]
    clean = gate("PASS", save_csv(tmp_path / "clean.csv", rows))["per_item_analysis"]
    excel = save_csv(tmp_path / "excel.csv", rows, "cp1252")
    assert "--encoding" in shotorder("check", excel, code=2).stderr
    assert gate("PASS", excel, "--encoding", "cp1252")["per_item_analysis"] == clean
    book = save_workbook(tmp_path / "book.xlsx", scores=rows)
    assert gate("PASS", book)["per_item_analysis"] == clean
