"""Items with no label count in the flips, and in no accuracy."""

import json
import re

import pytest
import yaml
from helpers import HOSTED, TEAMS, read_json, shotorder, tickets, write_lines
from logs import flips_of
from test_lists import documents_study, first_two, questions

import shotorder as api

LISTED = {"template": "{{ticket}}\n{{options}}\nTeam:", "options": {}}


def without_labels(bench, is_kept):
    rows = [
        row | {"team": row["team"] if is_kept(n) else None}
        for n, row in enumerate(tickets("items")[:12])
    ]
    write_lines(bench.folder / "items.jsonl", rows)
    return {int(row["id"]) for row in rows if row["team"]}


@pytest.mark.figures
@pytest.mark.parametrize("changes", [{}, {"prompt": LISTED, "vary": {"option_order": "cyclic"}}])
@pytest.mark.parametrize("every", [2, 99])
def test_a_local_model_flips_alike_with_and_without_labels(bench, changes, every):
    changes = changes | {"items": {"count": 12, "reserve": 0}, "scoring": {"verify": 4}}
    whole = bench.run(**changes)
    labelled = without_labels(bench, lambda n: n % every == every - 1)
    out = bench.run(**changes)
    before, after = (read_json(x / "analysis.json") for x in (whole, out))
    for name, effect in before["factor_effects"].items():
        assert after["factor_effects"][name]["flip_rate"] == effect["flip_rate"]
    rows = api.read_run(whole).table().to_pylist()
    for name in before["conditions"] if labelled else ():
        right = [x["correct"] for x in rows if x["condition"] == name and x["item"] in labelled]
        assert after["conditions"][name]["accuracy"] == sum(right) / 6
    assert (after["items"], after["labelled"]) == (12, len(labelled))
    said = shotorder("report", out).stdout.replace("any accuracy", "")
    assert any(word in said for word in ("accuracy", "Accuracy", " scores ")) == bool(labelled)
    assert [x["item"] for x in flips_of(out)] == [x["item"] for x in flips_of(whole)] != []
    shotorder("export", out, "--out", bench.folder / "prompt")


def test_contains_still_sees_the_flips_of_items_with_no_label(bench, endpoint):
    endpoint.answer = first_two
    rows = [row | {"answer": row["answer"] * (n < 8)} for n, row in enumerate(questions([4] * 20))]
    out = bench.run(**documents_study(bench, rows, "reverse"))
    analysis = read_json(out / "analysis.json")
    assert [x["accuracy"] for x in analysis["conditions"].values()] == [0.5, 0.5]
    assert analysis["factor_effects"]["documents_order"]["flipping_items"] == 20
    assert analysis["constant"]["accuracy"] == 1 / 8
    metrics = {row["item"]: row["metric"] for row in api.read_run(out).table().to_pylist()}
    assert {item for item, metric in metrics.items() if metric is None} == set(range(8, 20))


def test_long_replies_differ_by_their_words(bench, endpoint):
    endpoint.answer = lambda messages: f"One two.\n\nThree {first_two(messages).split()[0]}"
    study = documents_study(bench, questions([4] * 10), "reverse")
    out = bench.run(**study | {"data": {"pool": None, "label": None}, "generation": None})
    effect = read_json(out / "analysis.json")["factor_effects"]["documents_order"]
    assert effect["flip_rate"] == 0.25 and effect["noise_p"] < 0.001 and "p" not in effect
    assert (
        "no item has a label"
        in shotorder("search", bench.folder / "study.yaml", "--out", bench.new_out(), code=2).stderr
    )


@pytest.mark.parametrize("kind", ["study", "search", "judge"])
def test_a_report_of_any_run_can_show_text(bench, judge, kind):
    search = {"items": {"count": 6, "reserve": 6}, "orders": "all", "scoring": {"verify": 0}}
    out = {"study": bench.run, "judge": judge.run, "search": lambda: bench.search(**search)}[kind]()
    shotorder("report", out, "--text", "--export", "--out", shown := bench.folder / "shown")
    lines = (shown / "export" / "items.csv").read_text().splitlines()
    assert lines[1:] and "input" in lines[0] and "answers" in lines[0]
    word = "Reply: " if kind == "judge" else "Ticket: "
    assert (shown / "report.html").read_text().count(word) > (
        out / "report.html"
    ).read_text().count(word)


def initiated(folder, name, prompt, rows, *flags):
    (folder / name).write_text(prompt if isinstance(prompt, str) else json.dumps(prompt))
    data, study = write_lines(folder / "inputs.jsonl", rows), folder / "own.yaml"
    shotorder(
        "init",
        data,
        *(flags or ["--prompt"]),
        folder / name,
        "--model",
        "mock",
        "--hosted",
        "--out",
        study,
    )
    shotorder("run", study, "--out", folder / "own")
    shotorder("audit", folder / "own", "--private", folder / "own-private")
    return yaml.safe_load(study.read_text())


SHOTS = [(f"Sample {n}", team) for n, team in enumerate(TEAMS)]
AS_TEXT = (
    "Route.\n\n"
    + "".join(f"Ticket: {x}\nTeam: {y}\n\n" for x, y in SHOTS)
    + "Ticket: {ticket}\nTeam:"
)
AS_TURNS = [
    {
        "role": "system",
        "content": [{"type": "text", "text": "Route.", "cache_control": {"type": "x"}}],
    },
    *(
        {"role": role, "content": text}
        for shot in SHOTS
        for role, text in zip(("user", "assistant"), shot, strict=True)
    ),
    {"role": "user", "content": "{{ticket}}"},
]


@pytest.mark.parametrize("flag", ["--prompt", "--judge"])
@pytest.mark.parametrize(("name", "prompt"), [("p.txt", AS_TEXT), ("p.json", AS_TURNS)])
def test_the_examples_in_a_prompt_file_are_the_ones_that_move(
    tmp_path, endpoint, name, prompt, flag
):
    rows = [{"ticket": row["ticket"], "label": row["team"]} for row in tickets("items")[:12]]
    endpoint.answer = lambda messages: re.findall("|".join(TEAMS), str(messages))[0]
    assert "pool" not in initiated(tmp_path, name, prompt, rows, flag)["data"]
    orders = {tuple(re.findall(r"Sample (\d)", str(x["messages"]))) for x in endpoint.requests}
    assert {("0", "1", "2"), ("2", "1", "0")} < orders and {tuple(sorted(x)) for x in orders} == {
        ("0", "1", "2")
    }
    own = json.loads(re.sub(r"\{+ticket\}+", rows[0]["ticket"], json.dumps(prompt)))
    own = [{"role": "user", "content": own}] if isinstance(own, str) else own
    assert own in [request["messages"] for request in endpoint.requests]
    assert len(flips_of(tmp_path / "own")) == 12


@pytest.mark.parametrize(
    "shown",
    ["{documents}\n{question}", "{% for d in documents %}- {{d}}\n{% endfor %}{{question}}"],
)
def test_a_prompt_files_list_column_moves_with_no_label(tmp_path, endpoint, shown):
    endpoint.answer = first_two
    rows = [{key: row[key] for key in ("question", "documents")} for row in questions([3] * 6)]
    assert list(initiated(tmp_path, "p.txt", shown, rows)["vary"]["order"]) == ["documents"]
    assert "x0.\n" in endpoint.requests[0]["messages"][0]["content"]
    assert len(flips_of(tmp_path / "own")) == 6


def test_parts_keep_their_markers_and_a_local_model_gets_their_text(bench, endpoint):
    parts = [
        {"text": "{{examples}}", "prompt_cache_breakpoint": {"mode": "explicit"}},
        {"text": "\n{{item}}"},
    ]
    prompt = {"messages": [{"role": "user", "content": parts}]}
    endpoint.answer = lambda _: "billing"
    bench.run(model=HOSTED, scoring=None, prompt=prompt, examples={"sets": 1})
    contents = [request["messages"][0]["content"] for request in endpoint.requests]
    fixed = {json.dumps(content[0]) for content in contents if content[1:]}
    assert len(fixed) == 2 and all("prompt_cache_breakpoint" in part for part in fixed)
    as_text = {"messages": [{"role": "user", "content": "{{examples}}\n{{item}}"}]}
    hashes = [
        [x["prompts_sha256"] for x in bench.plan(prompt=form)["conditions"]]
        for form in (prompt, as_text)
    ]
    assert hashes[0] == hashes[1]
    bench.run(prompt=prompt)
