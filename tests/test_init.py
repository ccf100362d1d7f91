"""`shotorder init` writes a sound study, or says what it couldn't work out."""

import csv
import json
import re
import shutil

import pyarrow.parquet
import pytest
import yaml
from helpers import (
    ROOT,
    SMOL,
    TEAMS,
    merged,
    prompts_of,
    read_json,
    read_lines,
    shotorder,
    tickets,
    write_lines,
)

CASES = ROOT / "tests" / "cases" / "data"


class Started:
    """What `init` said and wrote, and what `run --plan-only` then showed."""

    def __init__(self, bench, data, *flags):
        path, out = bench.folder / "new" / "study.yaml", bench.new_out()
        self.notes = shotorder("init", data, "--out", path, "--model", bench.model, *flags).stdout
        self.study = yaml.safe_load(path.read_text())
        self.template, self.choices = map(self.study["prompt"].get, ("template", "choices"))
        self.shown = shotorder("run", path, "--plan-only", "--out", out).output
        self.plan = read_json(out / "plan.json")


def refusal(bench, data, *flags):
    out = bench.folder / "refused.yaml"
    message = shotorder("init", data, "--out", out, *flags, code=2).stderr
    assert not out.exists()
    return message


def save(path, rows, **options):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def examples_of(started):
    return started.plan["conditions"][-1]["examples"]


def test_trec(bench, public_data):
    started = Started(bench, public_data / "trec")
    assert started.study["data"]["items"].endswith("trec/test.jsonl")
    assert "The labels are numbers" in started.notes
    rows = read_lines(public_data / "trec" / "train.jsonl")
    examples = [rows[n] for n in examples_of(started)]
    assert sorted(row["label"] for row in examples) == started.plan["choices"] == list("012345")
    assert started.template == "Sentence: {{sentence}}\nLabel:"
    assert sorted(re.findall(r"^Label: (\d)$", started.shown, re.MULTILINE)) == list("012345")


def lengthen_context(bench):
    config = read_json(bench.model / "config.json") | {"max_position_embeddings": 8192}
    bench.model = shutil.copytree(bench.model, bench.folder / "long")
    (bench.model / "config.json").write_text(json.dumps(config))


def test_cb(bench, public_data):
    lengthen_context(bench)
    started = Started(bench, public_data / "cb")
    assert started.template == "Premise: {{premise}}\nHypothesis: {{hypothesis}}\nLabel:"
    assert started.plan["choices"] == ["contradiction", "entailment", "neutral"]
    assert sorted(started.plan["items"] + started.plan["reserved"]) == list(range(56))
    answers = re.findall(r"^Hypothesis: .+\nLabel: (\w+)$", started.shown, re.MULTILINE)
    assert set(answers) == set(started.plan["choices"])


def test_glue_answers_with_the_files_class_names(bench, public_data):
    started = Started(bench, public_data / "glue")
    assert started.choices == {"0": "negative", "1": "positive"}
    train = next(public_data.glob("glue/sst2/train*"))
    rows = pyarrow.parquet.read_table(train).take(examples_of(started)).to_pylist()
    assert sorted(row["label"] for row in rows) == [0, 0, 1, 1]
    answers = re.findall(r"Sentence: .+\nLabel: (\w+)$", started.shown, re.MULTILINE)
    assert sorted(answers) == ["negative", "negative", "positive", "positive"]


def test_spreadsheet_export(bench):
    rows = [
        [row["id"], f"{n % 28 + 1} Mar 2024 10:{n:02}", row["ticket"], row["team"], f"As {n} says"]
        for n, row in enumerate(tickets("pool"))
    ]
    rows[3][3], rows[4][3] = "", rows[4][3].upper()
    header = ["ID", "Created at", "Customer's text", "Sent to", "Reason given"]
    sheet = [["Tickets, March", "", "", "", ""], [], header, *rows, [""] * 5]
    started = Started(bench, save(bench.folder / "export.csv", sheet, delimiter=";"))
    assert started.template == 'Customer s text: {{row["Customer\'s text"]}}\nSent to:'
    assert "Not shown: ['Created at', 'Reason given']" in started.notes
    assert started.plan["choices"] == sorted(TEAMS)
    assert started.plan["skipped"] == {"items": 1, "pool": 0}


def test_minus_one_is_no_class(bench):
    started = Started(bench, CASES / "unlabelled-row.jsonl")
    assert "-1 is taken to mean no label" in started.notes and "skip_unusable" in started.notes
    assert started.plan["choices"] == ["0", "1"]
    assert started.plan["skipped"] == {"items": 1, "pool": 0}


def test_a_spreadsheets_errors_and_totals_are_named(bench):
    rows = [[f"Note {n}", n % 2] for n in range(24)]
    rows[2][1], rows[5][1] = "#N/A", "NaN"
    started = Started(bench, save(bench.folder / "a.csv", [["text", "label"], *rows, ["Sum", 12]]))
    assert started.plan["skipped"] == {"items": 2, "pool": 0}
    assert "These labels occur once only: ['12']" in started.notes


@pytest.mark.parametrize("labels", [[-1, 1], [-1, 0, 1]])
def test_minus_one_is_a_class_of_sentiment(bench, labels):
    rows = [{"text": f"Note {n}", "label": labels[n % len(labels)]} for n in range(24)]
    started = Started(bench, write_lines(bench.folder / "a.jsonl", rows))
    assert started.plan["choices"] == list(map(str, labels))


def test_first_row_is_data(bench):
    rows = [[row["ticket"], row["team"]] for row in tickets("pool")]
    started = Started(bench, save(bench.folder / "a.csv", rows))
    assert "first row looks like data" in started.notes
    assert started.template == "Text: {{c1}}\nLabel:"


def test_stray_quotation_marks_are_kept_as_text(bench):
    started = Started(bench, CASES / "stray-quotes.tsv")
    assert "data.quotes: false" in started.notes
    assert sorted(started.plan["items"] + examples_of(started)) == [1, 2, 3, 4]


def test_lists_of_answers_are_written(bench):
    started = Started(bench, CASES / "python-list.csv")
    assert "generation" in started.study and started.choices is None
    pairs = re.findall(r"What is (\d+) plus 1\?\nAnswer: (.+)", started.shown)
    assert pairs and all(answer == str(int(n) + 1) for n, answer in pairs)


def test_a_column_of_class_names_gives_the_answers_and_is_not_shown(bench):
    rows = [
        {"text": x["ticket"], "label": TEAMS.index(x["team"]), "label_text": f"{x['team']} desk"}
        for x in tickets("pool")
    ]
    started = Started(bench, write_lines(bench.folder / "a.jsonl", rows))
    assert started.plan["choices"] == [f"{team} desk" for team in TEAMS]
    assert started.template == "Text: {{text}}\nLabel:"


def test_an_answer_that_begins_another_is_scored_with_its_end(bench):
    rows = [{"text": f"Note {n}", "label": [1, 2, 10][n % 3]} for n in range(24)]
    started = Started(bench, write_lines(bench.folder / "a.jsonl", rows))
    assert started.plan["choices"] == ["1", "2", "10"]
    assert started.plan["layouts"][0]["ending"] == "\n"


LAYOUTS = {
    "letters beyond the options": (
        lambda n: {"text": f"Pick {n}", "options": ["x", "y"], "answer": "ABC"[n % 3]},
        "options in ['options']",
    ),
    "scores": (lambda n: {"text": f"Rate {n}", "label": n / 7}, "on a continuous scale"),
    "hidden labels": (lambda n: {"text": f"Note {n}", "label": -1}, "no row has a label"),
    "codes only": (lambda n: {"code": f"X{n}", "label": n % 2}, "with --text"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_says_what_it_cannot_write(bench, layout):
    make_row, cause = LAYOUTS[layout]
    assert cause in refusal(bench, write_lines(bench.folder / "a.jsonl", map(make_row, range(24))))


def test_long_answers_with_no_final_one_are_named(bench):
    rows = [{"question": f"Why is {n} so?", "answer": f"It is {n}.\nSo it is."} for n in range(24)]
    assert "worked or long answers" in refusal(bench, write_lines(bench.folder / "a.jsonl", rows))


def as_hosted(path, **changes):
    study = yaml.safe_load(path.read_text()) | {"model": {"id": SMOL, "hosted": True}}
    path.write_text(yaml.safe_dump(merged(study, changes)))
    return path


@pytest.mark.parametrize(
    ("column", "ending", "match", "spoilt"),
    [
        ("answer", "#### {}", "number", []),
        ("Worked solution", "So the answer is ${}.", "number", []),
        ("answer", "Answer: box {}", "text", []),
        ("answer", "#### {}", "number", [None, "No idea.", "#### 3\nOr maybe not."]),
    ],
)
def test_worked_answers_give_a_chain_of_thought(bench, endpoint, column, ending, match, spoilt):
    worked = {
        f"A box holds {n} pens. How many do 3 hold?": f"3 x {n} = {3 * n}\n{ending.format(3 * n)}"
        for n in range(2, 42)
    }
    worked |= {f"How many is number {n}?": each for n, each in enumerate(spoilt)}
    rows = [{"question": question, column: each} for question, each in worked.items()]
    study, out = bench.folder / "study.yaml", bench.new_out()
    shotorder(
        "init", write_lines(bench.folder / "a.jsonl", rows), "--out", study, "--label", column
    )
    assert yaml.safe_load(study.read_text())["generation"]["match"] == match

    def right_for_even_sizes(messages):
        size = int(re.findall(r"holds (\d+)", messages[-1]["content"])[-1])
        return f"Three boxes of {size}.\n{ending.format(3 * size + size % 2)}"

    endpoint.answer = right_for_even_sizes
    where = ["--out", out, "--private", f"{out}-private"]
    assert "Caution: The replies" not in shotorder("run", as_hosted(study), *where).output
    shotorder("audit", *where)
    records = read_lines(out / "records.jsonl")
    assert len(records) == 13 * 20 and len(endpoint.requests) == 14 * 20
    assert all(x["answers"][0]["correct"] == (x["item"] % 2 == 0) for x in records)
    longest = max((request["messages"][-1]["content"] for request in endpoint.requests), key=len)
    assert sum(each in longest for each in list(worked.values())[:40]) == 4


@pytest.mark.slow
def test_gsm8k_from_init_through_a_real_server(bench, public_data, real_server):
    study, out = bench.folder / "study.yaml", bench.new_out()
    shotorder("init", public_data / "gsm8k", "--out", study)
    generation = yaml.safe_load(study.read_text())["generation"]
    assert generation["match"] == "number" and generation["max_tokens"] >= 400
    small = {"items": {"count": 1}, "examples": {"sets": 1, "shots": 2}, "zero_shot": False}
    as_hosted(study, **small, placements="turns", generation={"max_tokens": 96, "repairs": 0})
    where = ["--out", out, "--private", f"{out}-private"]
    shotorder("run", study, *where, "--endpoint", real_server)
    assert "Parsed 3 saved replies" in shotorder("audit", *where).output
    failures = [each["answers"][0]["failure"] for each in read_lines(out / "records.jsonl")]
    # So small a model can miss the form, but the server must never be at fault.
    assert len(failures) == 2 and set(failures) <= {None, "unparseable", "cut-off"}
    assert all(text.count("\\n#### ") == 2 for text in prompts_of(out).values())


def test_two_files_by_name(bench):
    assert "it has items.jsonl, pool.jsonl" in refusal(bench, bench.folder)
    started = Started(bench, bench.folder / "pool.jsonl", "--items", bench.folder / "items.jsonl")
    assert sorted(started.plan["items"]) == sorted(int(x["id"]) for x in tickets("items")[:12])
