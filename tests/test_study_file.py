"""A study file is read as typed, or refused with the key to change."""

import pytest
from helpers import prompts_of, read_json, shotorder

from shotorder import limits


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"exmples": {}}, "unknown key 'exmples'. Did you mean 'examples'?"),
        ({"examples": {"Shots": 2}}, "examples: unknown key 'Shots'. Did you mean 'shots'?"),
        ({"examples": {"shots": "four"}}, "examples.shots: Input should be a valid integer"),
        ({"examples": {"shots": limits.SHOTS + 1}}, "examples.shots"),
        ({"examples": {"sets": limits.SETS + 1}}, "examples.sets"),
        ({"examples": {"sets": {"A": [1, 2]}}}, "names 2 rows, but examples.shots"),
        ({"examples": {"sets": {"A": [1, 2, 3]}, "select": "random"}}, "remove select"),
        ({"examples": {"criteria": ["team"]}}, "needs examples.select: coverage"),
        ({"shots": 4}, "Did you mean examples.shots?"),
        ({"examples": {"sets": [[1, 2, 3]]}}, "or name each"),
        ({"prompt": {"template": "{{ticket}} Team: {{Team}}"}}, "gives each item's answer away"),
        ({"prompt": {"template": "{{ticket}}\\nTeam:"}}, "only in double quotes"),
        ({"orders": "revers"}, "Did you mean 'reverse'?"),
        ({"orders": [2, 1, 3]}, "two brackets"),
        ({"orders": [[1, 1, 2]]}, "each of 1 to 3 once"),
        ({"orders": [[2, 1]]}, "needs 2 entries, but the longest list has 3"),
        ({"orders": 7}, "only 6 orders"),
        ({"orders": "swap-middle"}, "needs 4 entries"),
        ({"orders": "all", "examples": {"shots": 16}}, "41,845,579,776,001 conditions"),
        ({"orders": "all", "examples": {"shots": 2000}}, "orders: 100"),
        ({"orders": 5000, "examples": {"shots": 8}, "items": {"count": 500}}, "5,000,500 records"),
        ({"placements": ["turns"]}, "prompt.chat: true"),
        ({"model": None}, "model: this key is required"),
        ({"model": {"id": "./absent"}}, "is not a folder"),
        ({"model": {"max_tokens": 5000}}, "the model's limit is 1024"),
        ({"data": {"label": None}}, "data.label is missing"),
        ({"data": {"pool": "absent.csv"}}, "absent.csv: no such file"),
        ({"data": {"revision": "main"}}, "add data.hub"),
        ({"items": {"count": 11}}, "there are 12"),
        ({"prompt": {"choices": ["a", "a"]}}, "different, non-blank"),
        ({"prompt": {"template": "{{ticket"}}, "not valid Jinja"),
        ({"prompt": {"template": "Ticket: {ticket}"}}, "shows no column"),
        ({"prompt": {"template": "{{tiket}}"}}, "no column 'tiket'. Did you mean 'ticket'?"),
        ({"prompt": {"template": "{{ticket.title}}"}}, "prints the function"),
        ({"prompt": {"template": "{{ticket.__class__.__mro__}}"}}, "unsafe"),
        ({"prompt": {"template": "{{ticket * 999999999}}"}}, "too large"),
        ({"scoring": {"harness_task": "sst22"}}, "Did you mean 'sst2'?"),
    ],
)
def test_refused_keys(bench, changes, expected):
    assert expected in bench.refusal(**changes)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "not a study file"),
        ("name:\N{NO-BREAK SPACE}a\nmodel: b", "Line 1 has a no-break space"),
        ("model: a\nmodel: b", "line 2: the key 'model' appears twice"),
        ("prompt:\n  template: {{text}}", "line 2: a value that starts with {{ needs quotes"),
        ("model:\n\tid: a", "Indent with spaces"),
        ("a: " + "[" * 40 + "]" * 40, "32 levels"),
        ("a: " + "[" * 5000, "32 levels"),
        ("a: &a [*a]", "32 levels"),
        (
            "k0: &k0 x\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 9}]\n" for n in range(9)),
            "200,000 values",
        ),
        ("#" * (limits.STUDY_BYTES + 1), "over the limit of 1 MiB"),
    ],
    ids=range(10),
)
def test_refused_yaml(bench, text, expected):
    (bench.folder / "bad.yaml").write_text(text)
    assert expected in bench.refusal_of(bench.folder / "bad.yaml")


def test_text_is_never_a_number_boolean_or_null(bench):
    text = f"""\
model: {bench.model}
data: {{pool: pool.jsonl, items: items.jsonl, label: team, id: null}}
prompt:
  instruction: 1.50
  template: |
    {{{{ticket}}}}
  choices: {{billing: no, shipping: null, account: 007}}
examples: {{shots: 3, select: Balanced}}
"""
    study, out = bench.folder / "typed.yaml", bench.new_out()
    study.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    shotorder("run", study, "--out", out, "--private", f"{out}-private")
    assert read_json(out / "plan.json")["choices"] == ["no", "null", "007"]
    prompt = prompts_of(out)["A_forward", 0]
    assert prompt.startswith("1.50\n\n") and "\n null\n\n" in prompt and prompt.endswith("\n")
