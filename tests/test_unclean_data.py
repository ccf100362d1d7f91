"""An ordinary file is read rightly, or the message names the cause."""

import csv
import gzip
import json
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from helpers import (
    ROOT,
    TEAMS,
    prompts_of,
    read_json,
    read_lines,
    replies,
    shotorder,
    tickets,
    write_lines,
)
from hypothesis import given
from hypothesis import strategies as st

CASES = ROOT / "tests" / "cases" / "data"
SKIP = {"skip_unusable": True}
QUICK = {"scoring": {"verify": 2}, "examples": {"sets": 1, "shots": 2}}


def case(bench, name, **keys):
    """The `data` section for a file of tests/cases, as both pool and items."""
    shutil.copy(CASES / name, bench.folder)
    return {"pool": name, "items": name, "id": None, "label": "label"} | keys


def planned(bench, **changes):
    """What planning prints, and the plan."""
    out = bench.new_out()
    said = shotorder("run", bench.study(**changes), "--out", out, "--plan-only").output
    return said, read_json(out / "plan.json")


def warnings_in(said):
    return [line for line in said.splitlines() if line.startswith(("Warning: ", "Caution: "))]


def test_stray_quotation_marks_swallow_no_rows(bench):
    study = {
        "prompt": {"template": "{{text}}:", "choices": ["negative", "positive"]},
        "items": None,
        "examples": {"sets": 1, "shots": 2},
    }
    message = bench.refusal(data=case(bench, "stray-quotes.tsv"), **study)
    assert "line 2: a quotation mark joins 3 lines" in message and "data.quotes: false" in message
    plan = bench.plan(data=case(bench, "stray-quotes.tsv", quotes=False), **study)
    assert sorted(plan["items"] + plan["conditions"][-1]["examples"]) == [0, 1, 2, 3]


def test_list_of_answers_as_pandas_saves_it(bench):
    out = bench.run(
        data=case(bench, "python-list.csv", label="answers"),
        prompt={"template": "Q: {{question}}\nA:", "choices": None},
        generation={"max_tokens": 2},
        items={"count": 1, "reserve": 0},
        examples={"sets": 1, "shots": 2},
        scoring=None,
    )
    plan = read_json(out / "plan.json")
    condition = plan["conditions"][-1]
    prompt = prompts_of(out)[condition["name"], plan["items"][0]]
    assert all(f"{n} plus 1?\nA: {n + 1}\n" in prompt for n in condition["examples"])


@given(st.lists(st.text(max_size=30), max_size=8))
def test_a_list_is_the_same_from_json_pandas_and_numpy(texts):
    from shotorder.data.lists import parse_list

    for cell in (json.dumps(texts), str(texts), str(np.array(texts, dtype=object))):
        assert parse_list(cell) == texts


def test_a_template_can_read_a_list_in_a_cell(bench):
    rows = [row | {"tags": str(["it's", f"no. {row['id']}"])} for row in tickets("items")]
    write_lines(bench.folder / "a.jsonl", rows)
    data = {"pool": "a.jsonl", "items": "a.jsonl"}
    said, _ = planned(bench, data=data, prompt={"template": "{{tags[1]}} {{ticket}}:"})
    assert "cells spell a list" in said
    out = bench.run(data=data, prompt={"template": "{{(tags | listed)[1]}}:"}, **QUICK)
    assert all(text.endswith(f"no. {item}:") for (_, item), text in prompts_of(out).items())


def test_file_with_no_header(bench):
    prompt = {"template": "{{c1}} A {{c2}} B {{c3}} C {{c4}} D {{c5}}:", "choices": list("ABCD")}
    data = case(bench, "no-header.csv", label="c6")
    assert "data.header: false" in bench.refusal(data=data, prompt=prompt)
    items = {"count": None, "reserve": 0}
    out = bench.run(data=data | {"header": False}, prompt=prompt, items=items, **QUICK)
    with (CASES / "no-header.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    for (_, item), text in prompts_of(out).items():
        assert text.endswith("{} A {} B {} C {} D {}:".format(*rows[item]))
    assert all("ABCD"[x["gold"]] == rows[x["item"]][5] for x in read_lines(out / "records.jsonl"))


def test_unlabelled_row_is_named_and_can_be_skipped(bench):
    data = case(bench, "unlabelled-row.jsonl")
    study = {"prompt": {"template": "{{text}}:", "choices": ["no", "yes"]}, **QUICK}
    message = bench.refusal(data=data, **study)
    assert "line 8: unknown label '-1'" in message and "data.skip_unusable" in message
    said, plan = planned(bench, data=data | SKIP, **study)
    assert plan["skipped"] == {"items": 1, "pool": 0}
    assert "left out 1 of 24 rows" in said
    out = bench.run(data=data | SKIP, items={"count": None, "reserve": 0}, **study)
    # The other rows keep their numbers, and so their labels.
    assert all(
        x["item"] != 7 and x["gold"] == x["item"] % 2 for x in read_lines(out / "records.jsonl")
    )


def test_rows_with_unusable_choices_are_counted_by_split(bench):
    for part, broken in (("items", [["a"], ["a", ""], None]), ("pool", ["[a, b", ["x", "y"]])):
        rows = [row | {"options": TEAMS} for row in tickets(part)[:20]]
        for row, options in zip(rows, broken, strict=False):
            row["options"] = options
        write_lines(bench.folder / f"{part}.jsonl", rows)
    assert "3 of 20 are unusable" in bench.refusal(prompt={"choices": "options"})
    out = bench.run(data=SKIP, prompt={"choices": "options"}, **QUICK)
    assert read_json(out / "plan.json")["skipped"] == {"items": 3, "pool": 2}


def test_skipping_never_hides_labels_that_count_from_one(bench):
    for part in ("items", "pool"):
        rows = [row | {"team": TEAMS.index(row["team"]) + 1} for row in tickets(part)]
        write_lines(bench.folder / f"{part}.jsonl", rows)
    assert "seem to count from 1" in bench.refusal(data=SKIP)


def test_judge_skips_rows_with_a_grade_off_its_scale(judge):
    rows = replies()
    rows[2]["helpfulness"] = "9"
    write_lines(judge.folder / "replies.jsonl", rows)
    assert "data.skip_unusable" in judge.refusal()
    out = judge.run(data=SKIP, examples={"sets": 1})
    assert read_json(out / "plan.json")["skipped"] == {"items": 1, "pool": 0}


def test_clean_data_gets_no_warning(bench):
    assert warnings_in(planned(bench)[0]) == []


@pytest.mark.parametrize(
    ("cells", "caution", "shown"),
    [
        ([f" text {n}" for n in range(6)], ("padded-cells", 6), " text 0"),
        (["", *"abcde"], ("empty-cells", 1), ""),
        ([float("nan"), *"abcde"], ("empty-cells", 1), ""),
        (["a", "a", "A ", *"bcd"], ("grouped-items", 4), "a"),
    ],
    ids=["spaces", "empty", "nan", "repeats"],
)
def test_doubtful_cells_stay_as_typed_with_one_caution(bench, cells, caution, shown):
    rows = [{"id": n, "ticket": cell, "team": TEAMS[n % 3]} for n, cell in enumerate(cells)]
    write_lines(bench.folder / "items.jsonl", rows)
    out = bench.new_out()
    study = bench.study(items=None, **QUICK)
    shotorder("run", study, "--out", out, "--private", f"{out}-private")
    assert [(x["kind"], x["count"]) for x in read_json(out / "plan.json")["cautions"]] == [caution]
    assert prompts_of(out)["zero", 0] == f"Ticket: {shown}\nTeam:"


def save_with_class_names(path, rows, names):
    table = pyarrow.Table.from_pylist([row | {"team": names.index(row["team"])} for row in rows])
    features = {"team": {"_type": "ClassLabel", "names": names}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), path)


def test_choices_that_contradict_a_parquet_files_class_names(bench):
    data = {"pool": "pool.parquet", "items": "items.parquet"}
    for part in data:
        save_with_class_names(bench.folder / data[part], tickets(part), TEAMS)
    assert warnings_in(planned(bench, data=data)[0]) == []
    swapped = "calls the label 0 'billing', but prompt.choices answers it with 'account'"
    assert swapped in bench.refusal(data=data, prompt={"choices": TEAMS[::-1]})
    meant = {"choices": dict(enumerate(TEAMS[::-1]))}
    assert swapped in bench.refusal(data=data, prompt=meant)
    assert warnings_in(planned(bench, data=data | {"label_kind": "text"}, prompt=meant)[0]) == []
    save_with_class_names(bench.folder / "pool.parquet", tickets("pool"), TEAMS[::-1])
    assert "Save both with the same numbers" in bench.refusal(data=data)


def test_gzip_files_give_the_same_run(bench):
    (bench.folder / "pool.jsonl.gz").write_bytes(
        gzip.compress((bench.folder / "pool.jsonl").read_bytes())
    )
    with gzip.open(bench.folder / "items.CSV.gz", "wt", newline="") as file:
        rows = read_lines(bench.folder / "items.jsonl")
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    packed = bench.run(data={"pool": "pool.jsonl.gz", "items": "items.CSV.gz"}, **QUICK)
    assert prompts_of(packed) == prompts_of(bench.run(**QUICK))


def test_gzip_file_is_limited_by_its_unpacked_size(bench, monkeypatch):
    monkeypatch.setattr("shotorder.limits.DATA_FILE_BYTES", 1 << 20)
    (bench.folder / "a.jsonl.gz").write_bytes(gzip.compress(b"\n" * (2 << 20)))
    assert "unpacks to over the limit of 1 MiB" in bench.refusal(data={"items": "a.jsonl.gz"})


ROW = '{"id": 1, "ticket": "a", "team": "billing"}'
BAD_FILES = {
    "long.jsonl": (ROW.replace("1", "9" * 5000), "line 1: a number has over 4,300 digits"),
    "long.json": (f"[{ROW}]".replace("1", "9" * 5000), "a number has over 4,300 digits"),
    "twice.jsonl": (ROW.replace("}", ', "team": "account"}'), "the key 'team' appears twice"),
    "splits.json": (f'{{"train": [{ROW}], "test": [{ROW}]}}', "under 'train', 'test'"),
    "joined.csv": ("id,ticket,team\n1,a,billing\n" * 2, "line 3 repeats the header"),
    "list.jsonl": (f"[\n{ROW}\n]", "If this is one list, name the file .json"),
    "fenced.jsonl": (f"```json\n{ROW}\n```", "line 1: not JSON (Expecting value): '```json'"),
    "spaced.csv": ('id, ticket, team\n1, "a, b", billing', "A space before a quotation mark"),
    "cut.jsonl.gz": (gzip.compress(ROW.encode(), mtime=0)[:-9], "not a whole gzip file"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_message_names_the_cause(bench, name):
    content, cause = BAD_FILES[name]
    (bench.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cause in bench.refusal(data={"items": name}, items=None)
