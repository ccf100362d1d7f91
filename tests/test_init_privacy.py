"""A study from `init` brings no row's text into a run folder."""

import base64
import json
import re

import pytest
import yaml
from helpers import HOSTED, TEAMS, merged, shotorder, write_lines

CANARY = "kanarek"
ROWS = 24
SHORT = {"items": {"count": 3, "reserve": 2}, "examples": {"sets": 1, "shots": 2}}


def init(bench, rows, *flags):
    """The study that `init` wrote, and what it said."""
    data, study = write_lines(bench.folder / "data.jsonl", rows), bench.folder / "study.yaml"
    said = shotorder("init", data, "--out", study, "--model", bench.model, *flags).stdout
    return yaml.safe_load(study.read_text()), said


def text(n):
    return f"Is {CANARY} number {n} here?"


def options(n):
    return [f"{CANARY} {n}{letter}" for letter in "xyz"]


def classified(ids):
    return [{"id": id_, "text": text(n), "label": TEAMS[n % 3]} for n, id_ in enumerate(ids)]


@pytest.mark.parametrize(
    "form", ["{n}", "{n}.0", " {n} ", "000{n}", "q{n}", "train_{n}", "{name:.1}-{n}"]
)
def test_whole_numbers_and_short_codes_are_ids(bench, form):
    ids = [form.format(n=100 + n, name=["Ann", "Bob"][n % 2]) for n in range(ROWS)]
    study, said = init(bench, classified(ids))
    assert study["data"]["id"] == "id" and "data.id" not in said


@pytest.mark.parametrize(
    "form",
    [
        "{n}@a.io",
        "What is {n}?",
        "{name}{letter}",
        "{name}{n}",
        "{name} {n}",
        "jsmith{n}",
        "a/{n}",
        "{n}.txt",
        "C:\\{n}",
        "https://a.io/{n}",
        "10.0.0.{n}",
        "555-01-00{n}",
        "\u738b{n}",
    ],
)
def test_other_ids_are_left_and_init_says_so(bench, form):
    ids = [form.format(n=n, name=["Ann", "Bob"][n % 2], letter=chr(97 + n)) for n in range(ROWS)]
    study, said = init(bench, classified(ids))
    assert "id" not in study["data"] and "data.id" in said


def test_one_address_in_the_other_file_is_enough(bench):
    items = write_lines(bench.folder / "test.jsonl", classified([*range(ROWS), "ann@a.io"]))
    assert "id" not in init(bench, classified(range(ROWS)), "--items", items)[0]["data"]


def test_a_column_of_numbers_serves_beside_one_of_addresses(bench):
    rows = classified(f"{n}@a.io" for n in range(ROWS))
    study, said = init(bench, [row | {"idx": n} for n, row in enumerate(rows)])
    assert study["data"]["id"] == "idx" and "data.id" not in said


def files_with_canary(out):
    """Embedded figures count too."""
    contents = {path.name: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert {"plan.json", "records.jsonl", "report.html"} <= contents.keys()
    for name, content in contents.items():
        embedded = map(base64.b64decode, re.findall(rb"base64,([A-Za-z0-9+/=]+)", content))
        if any(CANARY.encode() in part.lower() for part in [content, *embedded]):
            yield name


def run(bench, study):
    path, out = bench.folder / "study.yaml", bench.new_out()
    path.write_text(yaml.safe_dump(study, sort_keys=False))
    private = ["--private", f"{out}-private"] if "generation" in study else []
    shotorder("run", path, "--out", out, *private)
    shotorder("audit", out)
    return out


# Each kind of study that `init` writes: a key that only it has, and a row's cells.
KINDS = {
    "classes": ("choices:  # label", lambda n: {"label": TEAMS[n % 3] if n else None}),
    "numbered classes": ('"2": "2"', lambda n: {"label": n % 3, "agent": f"{CANARY}{n % 3}@a.io"}),
    "named classes": ('"2": "account"', lambda n: {"label": n % 3, "label_text": TEAMS[n % 3]}),
    "unlisted choices": ('choices: "endings"', lambda n: {"endings": options(n), "label": n % 3}),
    "listed options": ("marks:", lambda n: {"choices": options(n), "label": options(n)[n % 3]}),
    "options in columns": (
        "marks:",
        lambda n: dict(zip("ABC", options(n), strict=True)) | {"label": "ABC"[n % 3]},
    ),
    "options in the text": (
        "splitlines",
        lambda n: {"text": "{}\n(A) {}\n(B) {}".format(text(n), *options(n)), "label": "AB"[n % 2]},
    ),
    "short answers": ("max_tokens: 64", lambda n: {"label": f"{CANARY} {n}"}),
    "lists of answers": ("max_tokens: 64", lambda n: {"label": options(n)}),
    "worked answers": ("reply:", lambda n: {"label": f"So {CANARY} it is.\n#### {CANARY}{n}"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_no_text_or_id_reaches_the_run_folder(bench, endpoint, kind):
    key, cells = KINDS[kind]
    rows = [{"id": f"{CANARY}{n}@a.io", "text": text(n)} | cells(n) for n in range(ROWS)]
    study, _ = init(bench, rows)
    assert key in (bench.folder / "study.yaml").read_text()
    lead = "#### " if kind == "worked answers" else ""
    endpoint.answer = lambda _: f"{lead}{CANARY}1"
    study = merged(study, SHORT | ({"model": HOSTED} if "generation" in study else {}))
    assert not list(files_with_canary(run(bench, study)))


@pytest.mark.parametrize("grades", [[1, 2, 3], ["PASS", "FAIL"]])
def test_nor_that_of_a_judge(bench, endpoint, grades):
    prompt = bench.folder / "judge.txt"
    prompt.write_text('Grade {{text}} as {"why": "", "score": 0}')
    rows = [
        {"id": text(n), "text": text(n), "why": text(n), "score": grades[n % len(grades)]}
        for n in range(ROWS)
    ]
    study, said = init(bench, rows, "--judge", prompt)
    assert "data.id" in said
    endpoint.answer = lambda turns: json.dumps({"why": CANARY, "score": grades[len(turns) > 1]})
    out = run(bench, merged(study, SHORT | {"model": HOSTED}))
    assert not list(files_with_canary(out))


@pytest.mark.parametrize("owner", ["data set", "item"])
def test_autorubric_items_go_by_position(judge, endpoint, owner):
    def rubric(requirement):
        return {"rubric": [{"requirement": requirement}]}

    items = [
        {"id": f"{CANARY}{n}", "description": text(n), "submission": text(n)}
        | {"ground_truth": [["MET", "UNMET"][n % 2]]}
        | (rubric(text(n)) if owner == "item" else {})
        for n in range(ROWS)
    ]
    document = {"name": CANARY, "prompt": CANARY, "items": items} | rubric("It is polite.")
    (judge.folder / "graded.json").write_text(json.dumps(document))
    endpoint.answer = lambda _: "MET"
    study = {"data": {"pool": "graded.json", "items": "graded.json"}, "judge": {"autorubric": True}}
    out = run(judge, study | SHORT | {"model": HOSTED, "generation": {"repairs": 0}})
    assert not list(files_with_canary(out))


def test_an_unrelated_column_with_a_text_for_each_class_is_neither_copied_nor_shown(bench):
    rows = [
        {"text": text(n), "label": n % 30, "template": f"Dear {CANARY} of desk {n % 30}"}
        for n in range(90)
    ]
    study, _ = init(bench, rows)
    assert study["prompt"]["choices"]["29"] == "29"
    assert study["prompt"]["template"] == "Text: {{text}}\nLabel:"
