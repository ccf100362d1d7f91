"""Data files as people save them."""

import csv
import json
import re

import pyarrow
import pyarrow.parquet
import pytest
from helpers import TEAMS, prompts_of, read_json, read_lines, shotorder, tickets, write_lines

from shotorder import limits

AWKWARD = [
    " padded ",
    "NA",
    "007",
    "true",
    "1.50",
    'say "hi"; then, go',
    "two\nlines",
    "{{x}} é😀",
    "",
]
ROWS = [
    {"id": n + 1, "ticket": text, "team": TEAMS[n % 3]}
    for n, text in enumerate(AWKWARD + [row["ticket"] for row in tickets("pool")[:15]])
]


def one_file(name):
    return {
        "data": {"pool": name, "items": name},
        "items": None,
        "examples": {"shots": 6},
        "scoring": {"verify": 5},
    }


def save_csv(path, rows, *, delimiter=",", encoding="utf-8", above=(), header=None):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([*above, header or rows[0]])
        for row in rows:
            writer.writerows([row.values(), *([["", "", ""], []] if above else [])])


@pytest.mark.slow
def test_every_format_gives_the_same_prompts_and_scores(bench):
    folder = bench.folder
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), folder / "a.parquet")
    write_lines(folder / "a.jsonl", ROWS)
    write_lines(folder / "lines.json", ROWS)
    (folder / "a.json").write_text(json.dumps({"version": 1, "rows": ROWS}, indent=1))
    title = [["Tickets, March; final", "", ""], []]
    save_csv(folder / "sheet.csv", ROWS, delimiter=";", encoding="utf-8-sig", above=title)
    shouted = [row | {"team": f" {row['team'].upper()} "} for row in ROWS]
    save_csv(
        folder / "a.TSV",
        shouted,
        delimiter="\t",
        encoding="utf-16",
        header=["ID", "Ticket ", "Team"],
    )
    names = ["a.parquet", "a.jsonl", "lines.json", "a.json", "sheet.csv", "a.TSV"]
    first, *others = [bench.run(**one_file(name)) for name in names]
    for other in others:
        assert prompts_of(other) == prompts_of(first)
        assert (other / "records.jsonl").read_text() == (first / "records.jsonl").read_text()
    everything = "".join(prompts_of(first).values())
    assert all(f"Ticket: {text}\nTeam:" in everything for text in AWKWARD)


def test_one_file_is_split_by_label_and_seed(bench):
    def items(seed):
        changes = one_file("pool.jsonl")
        changes["data"]["split"] = {"items": 0.4, "seed": seed}
        plan = bench.plan(**changes)
        assert not {x for each in plan["conditions"] for x in each["examples"]} & set(plan["items"])
        return plan["items"]

    teams = {int(row["id"]): row["team"] for row in tickets("pool")}
    assert sorted(teams[item] for item in items(0)) == sorted(TEAMS * 6)
    assert set(items(0)) != set(items(1))


def test_nested_fields_spaced_names_and_json_numbers(bench):
    lines = [
        json.dumps({"the text": row["ticket"], "meta": {"items": "PRICE", "team": row["team"]}})
        for row in tickets("pool")
    ]
    (bench.folder / "nested.jsonl").write_text("\n".join(lines).replace('"PRICE"', "1.50"))
    out = bench.run(
        data={"pool": "nested.jsonl", "items": "nested.jsonl", "id": None, "label": "meta.team"},
        prompt={"template": '{{row["the text"]}} ${{meta.items}}:'},
    )
    assert all(prompt.endswith(" $1.50:") for prompt in prompts_of(out).values())


@pytest.mark.parametrize(
    ("labels", "choices", "golds"),
    [
        (["1.0", " 0", "+2"], TEAMS, [1, 0, 2]),
        ([1, 2, 3], ["1", "2", "3"], [0, 1, 2]),
        ([0, 1, 2], ["1", "2", "3"], [0, 1, 2]),
        ([True, "FALSE", "true"], {"false": "no", "true": "yes"}, [1, 0, 1]),
        (["1,5", 2.0, "01"], {"1": "low", "1.5": "low", "2": "high"}, [0, 1, 0]),
        (["a", "A", "a"], ["A", "a"], [1, 0, 1]),
    ],
)
def test_labels(bench, labels, choices, golds):
    for name, rows in (("pool", tickets("pool")), ("items", tickets("items")[:6])):
        relabelled = [row | {"team": labels[int(row["id"]) % 3]} for row in rows]
        write_lines(bench.folder / f"{name}.jsonl", relabelled)
    records = read_lines(bench.run(prompt={"choices": choices}) / "records.jsonl")
    assert [record["gold"] for record in records] == [golds[r["item"] % 3] for r in records]


@pytest.mark.parametrize("normalize", ["none", "tokens", "characters"])
def test_own_multi_token_choices_are_stored_as_hashes(bench, normalize):
    rows = [
        row
        | {
            "options": json.dumps([f"{team} desk {n}" for team in TEAMS][: 2 + n % 2]),
            "team": n % 2,
        }
        for n, row in enumerate(tickets("pool"))
    ]
    save_csv(bench.folder / "own.csv", rows)
    out = bench.run(
        data={"pool": "own.csv", "items": "own.csv"},
        prompt={"choices": "options"},
        scoring={"normalize": normalize},
    )
    record = read_lines(out / "records.jsonl")[0]
    assert record["candidate_tokens"] is None and len(record["logprobs"][0]) > 1
    characters = len(f"billing desk {record['item'] - 1}")
    divisor = {"none": 1, "tokens": len(record["logprobs"][0]), "characters": characters}[normalize]
    assert record["scores"][0] == pytest.approx(sum(record["logprobs"][0]) / divisor)
    assert "desk" not in "".join(path.read_text() for path in out.iterdir())


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.csv",
            "id,ticket,team\n1,a,billing\n\n2,b,biling",
            "a.csv, line 4: unknown label 'biling' (1 such rows). Did you mean 'billing'?",
        ),
        (
            "a.csv",
            "id,ticket,team\n1,a,billing\n1,b,billing",
            "line 3: the id 1 is also at a.csv, line 2",
        ),
        ("a.csv", "id,ticket,team\n,a,billing", "a.csv, line 2: no id"),
        ("a.csv", "id,text,team\n1,a,billing", "a.csv, line 2: no column 'ticket'"),
        ("a.csv", "id,ticket,team\n1,a, b,billing", "a.csv, line 2: 4 cells under 3"),
        ("a.csv", "id,ticket,team,team\n1,a,b,c", "two columns are named 'team'"),
        ("a.csv", "id,ticket,Team,TEAM\n1,a,b,c", "could be any of the columns"),
        ("a.tsv", 'id\tticket\tteam\n1\t"Hi" he said\tbilling', "data.quotes: false"),
        ("a.csv", "id,ticket,team\n", "a.csv has no data rows"),
        ("a.csv", "", "a.csv has no data rows"),
        ("a.csv", "id,ticket,team\n1,caf\xe9,billing".encode("cp1252"), "not UTF-8"),
        ("a.csv", "x" * (limits.LINE_CHARACTERS + 1), "line 1: over 4,000,000 characters"),
        ("a.jsonl", '{"id": 1, "ticket": "a", "team": "billing"}\n{"id": 2', "line 2: not JSON"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
        ("a.json", "[1]", "a.json, row 1: expected a JSON object"),
        ("a.parquet", "id,ticket", "not readable Parquet"),
        ("a.ods", "PK", "save it as CSV"),
    ],
    ids=range(17),
)
def test_bad_files_name_the_place(bench, name, content, expected):
    (bench.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert expected in bench.refusal(data={"items": name}, items=None)


def test_ambiguous_label(bench):
    choices = {"Billing": "a", "BILLING": "b", "shipping": "c", "account": "d"}
    assert "could be any of ['BILLING', 'Billing']" in bench.refusal(prompt={"choices": choices})


def test_row_limit(bench, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 44)
    assert "pool.jsonl: over 44 rows" in bench.refusal()


def test_results_follow_ids_and_not_positions(bench):
    before = bench.run()
    for name in ("pool.jsonl", "items.jsonl"):
        write_lines(bench.folder / name, read_lines(bench.folder / name)[::-1])
    assert (bench.run() / "records.jsonl").read_text() == (before / "records.jsonl").read_text()


def test_text_cannot_steer_the_terminal(bench):
    rows = [row | {"ticket": f"\x1b[2J[red]{row['ticket']}"} for row in tickets("items")]
    write_lines(bench.folder / "items.jsonl", rows)
    shown = shotorder("run", bench.study(), "--plan-only", "--out", bench.new_out()).stdout
    assert "\\x1b[2J[red]" in shown


@pytest.mark.parametrize(
    "header", [["id", "ticket", "label"], ["Ref", "Customer's text", "Sent to"]]
)
def test_init_writes_a_study_that_runs(bench, header):
    data, study, out = (
        bench.folder / "my data.csv",
        bench.folder / "new" / "s.yaml",
        bench.new_out(),
    )
    save_csv(data, tickets("pool"), delimiter=";", above=[["Export, March", "", ""]], header=header)
    shotorder("init", data, "--out", study, "--model", bench.model)
    shotorder("run", study, "--out", out)
    shotorder("audit", "--out", out)
    assert read_json(out / "plan.json")["choices"] == sorted(TEAMS)
    assert "already exists" in shotorder("init", data, "--out", study, code=2).stderr


def test_init_asks_when_it_cannot_tell(bench):
    save_csv(
        bench.folder / "a.csv", [row | {"other": int(row["id"]) % 2} for row in tickets("pool")]
    )
    init = ["init", bench.folder / "a.csv", "--out", bench.folder / "s.yaml"]
    assert "--label" in shotorder(*init, code=2).stderr
    assert (
        "'other', with 2 classes" in shotorder(*init, "--label", "other", "--text", "ticket").stdout
    )


def test_ids_saved_as_decimals_and_labels_in_another_unicode_form_change_nothing(bench):
    def records(spell_id, billing):
        for part in ("pool", "items"):
            rows = [
                row | {"id": spell_id(row["id"]), "team": row["team"].replace("billing", billing)}
                for row in tickets(part)[:24]
            ]
            write_lines(bench.folder / f"{part}.jsonl", rows)
        choices = {"d\u00e9bit": "billing", "shipping": "shipping", "account": "account"}
        return read_lines(bench.run(prompt={"choices": choices}) / "records.jsonl")

    assert records("{}.0".format, "de\u0301bit") == records(str, "d\u00e9bit")


@pytest.mark.parametrize("by_position", [False, True])
def test_init_finds_each_rows_own_choices(bench, by_position):
    rows = [
        {"question": f"What is {n} plus one?", "options": [f"{n + 1}!", "none"][:: (-1) ** n]}
        | {"answer": n % 2 if by_position else f"{n + 1}!"}
        for n in range(24)
    ]
    data, study = write_lines(bench.folder / "sums.jsonl", rows), bench.folder / "sums.yaml"
    shotorder("init", data, "--out", study, "--model", bench.model)
    said = shotorder("run", study, "--plan-only", "--out", bench.new_out()).stdout
    right = re.findall(r"([AB])\. \d+!", said)[-1]
    assert ". none" in said and f"' {right}'" in next(x for x in said.split("\n") if "(gold)" in x)
