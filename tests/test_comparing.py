"""Several runs in one report: the table of tasks by models, and pairs on the same items."""

import csv
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    ROOT,
    TEAMS,
    open_page,
    read_json,
    save_model,
    shotorder,
    tickets,
    tiny_model,
    write_lines,
)
from markdown_it import MarkdownIt

from shotorder.stats.comparison import pairs
from shotorder.store.folder import RunFolder
from shotorder.store.results import read_parts

REFERENCE = ROOT / "examples" / "reference-run"
FORMAT_1 = ROOT / "tests" / "stored" / "format-1"
CLASSES = "Answer billing, shipping or account."
ROWS = tickets("items")[:12]
ODD_NAMES = [
    r"=1+1 <b>$x^$ | *a* _b_ [c](d) `e` &amp;",
    r'[x] \input{y} 5% #1 ~a {b "q" a--b !` CAPTION',
    "@naïve Łódź straße \N{GREEK SMALL LETTER BETA} 语",
]


def reported(out, *runs, flags=()):
    said = shotorder("report", *runs, "--out", out, *flags).stdout
    return read_json(out / "analysis.json")["comparison"], " ".join(said.split())


def table_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def markdown_rows(text):
    """Each row's cells, as a Markdown reader sees them. A cell must hold nothing but text."""
    rows = []
    for token in MarkdownIt().enable(["table", "strikethrough"]).parse(text):
        if token.type == "table_close":
            return rows
        if token.type == "tr_open":
            rows.append([])
        if token.type == "inline":
            assert {each.type for each in token.children} <= {"text"}
            rows[-1].append("".join(each.content for each in token.children))


@pytest.fixture
def hosted(bench, endpoint):
    """Run a model that gets the first `right` items right, or `reversed_right` in reverse order."""
    pool = {row["id"]: row["ticket"] for row in tickets("pool")}
    ids = list(pool)[:2]

    def run(model, right, reversed_right=None, unreadable=None, **changes):
        def answer(messages):
            text = "\n".join(each["content"] for each in messages)
            n, row = next((n, row) for n, row in enumerate(ROWS) if row["ticket"] in text)
            is_reversed = text.find(pool[ids[1]]) < text.find(pool[ids[0]])
            if n == unreadable or (is_reversed and unreadable == "reversed" and n > 8):
                return "no idea"
            is_right = n < (reversed_right if is_reversed and reversed_right else right)
            return TEAMS[(TEAMS.index(row["team"]) + (not is_right)) % 3]

        endpoint.answer = answer
        study = {
            "name": "tickets",
            "model": {"id": model, "hosted": True},
            "prompt": {"instruction": CLASSES},
            "generation": {"repairs": 0},
            "items": {"count": 12, "reserve": 0},
            "examples": {"sets": {"A": ids}, "shots": None},
            "scoring": None,
        }
        return bench.run(**study | changes)

    return run


def test_planted_accuracies_reach_every_form_of_the_table(bench, hosted, tmp_path):
    write_lines(bench.folder / "other.jsonl", [row | {"source": "mail"} for row in ROWS])
    other = {"name": "mail", "data": {"items": "other.jsonl"}}
    runs = hosted("org/small", 3, 6), hosted("org/large", 12), hosted("org/large", 9, 3, **other)
    found, said = reported(tmp_path / "out", *runs, flags=["--export"])
    exported = tmp_path / "out" / "export"
    assert markdown_rows((exported / "comparison.md").read_text()) == [
        ["Task", "Measure", "small", "large"],
        ["tickets", "mean (SD)", "37.5 (17.7)", "100.0 (0.0)"],
        ["", "worst", "25.0", "100.0"],
        ["", "best", "50.0", "100.0"],
        ["", "constant answer", "41.7", "41.7"],
        ["", "zero-shot", "25.0", "100.0"],
        ["", "flip rate, example order", "25.0", "0.0"],
        ["mail", "mean (SD)", "\N{EN DASH}", "50.0 (35.4)"],
        ["", "worst", "\N{EN DASH}", "25.0"],
        ["", "best", "\N{EN DASH}", "75.0"],
        ["", "constant answer", "\N{EN DASH}", "41.7"],
        ["", "zero-shot", "\N{EN DASH}", "75.0"],
        ["", "flip rate, example order", "\N{EN DASH}", "50.0"],
    ]
    assert (
        r"tickets & mean (SD) & 37.5 (17.7) & 100.0 (0.0) \\"
        in (exported / "comparison.tex").read_text()
    )
    keys = "mean accuracy", "worst accuracy", "best accuracy", "flip rate, example order", "items"
    assert [[float(row[key]) for key in keys] for row in table_of(exported / "comparison.csv")] == [
        [0.375, 0.25, 0.5, 0.25, 12],
        [1, 1, 1, 0, 12],
        [0.5, 0.25, 0.75, 0.5, 12],
    ]
    assert "| tickets | mean (SD) | 37.5 (17.7) | 100.0 (0.0) |" in said
    assert "over each run's 2 few-shot conditions (2 example orders), on 12 items" in said
    # The other file has the same ids and labels, and is still another task.
    (pair,) = found["pairs"]
    assert (pair["a"], pair["b"]) == ("small on tickets", "large on tickets")
    assert (pair["delta"], list(pair["differences"])) == (0.625, ["model"])
    assert "On tickets, large does better than small: +62.5 points" in said
    assert "The other 2 pairs of runs can't be tested" in said
    own = [table_of(x / "conditions.csv") for x in sorted((exported / "runs").iterdir())]
    assert [[row["correct"] for row in rows[1:]] for rows in own] == [
        ["3", "6"],
        ["12", "12"],
        ["9", "3"],
    ]
    assert not (exported / "conditions.csv").exists()


@pytest.mark.slow
def test_files_of_an_earlier_export_are_pointed_out(hosted, tmp_path):
    a, b = hosted("a", 3), hosted("b", 6)
    for _ in range(2):
        assert "didn't write" not in reported(tmp_path / "out", a, b, flags=["--export"])[1]
    assert "such as runs/1-a/" in reported(tmp_path / "out", b, a, flags=["--export"])[1]


def test_pairs_get_the_exact_test_and_holms_correction(hosted, tmp_path):
    runs = [hosted(name, right) for name, right in (("a", 2), ("b", 8), ("c", 12))]
    found, said = reported(tmp_path / "out", *runs)
    # 6, 10 and 4 gains, with no loss.
    assert [x["p"] for x in found["pairs"]] == pytest.approx([2 / 2**6, 2 / 2**10, 2 / 2**4])
    assert [x["p_holm"] for x in found["pairs"]] == pytest.approx([4 / 2**6, 6 / 2**10, 2 / 2**4])
    assert [x["interval"][0] > 0 for x in found["pairs"]] == [True, True, False]
    assert "c does better than a" in said and "b doesn't clearly differ from a" in said
    assert said.count("which among 3 pairs could be chance") == 1
    _, said = reported(tmp_path / "out", *runs, *(shutil.copytree(x, f"{x}-copy") for x in runs))
    assert "clearly differs in 4 of 15 pairs" in said and "8 would have p under 0.05" in said


def test_an_item_that_failed_in_one_run_is_left_out_of_the_pair(hosted, tmp_path):
    found, said = reported(tmp_path / "out", hosted("a", 6, unreadable=0), hosted("b", 9))
    assert [x["items"] for x in found["runs"]] == [11, 12]
    assert (found["pairs"][0]["items"], found["pairs"][0]["delta"]) == (11, pytest.approx(3 / 11))
    assert "| items | 11 | 12 |" in said and "more than the model (tickets: items)" in said


def test_a_run_gains_nothing_by_failing_in_its_worse_condition(hosted, tmp_path):
    whole = hosted("a", 12, reversed_right=2)
    failing = hosted("b", 12, reversed_right=2, unreadable="reversed")
    found, said = reported(tmp_path / "out", whole, failing)
    assert [x["failed_conditions"] for x in found["runs"]] == [0, 1]
    assert found["pairs"][0]["delta"] == 0 and "1 condition failed" in said


def test_runs_of_one_cell_get_rows_of_their_own(hosted, tmp_path):
    terse = {"name": "terse", "prompt": {"template": "{{ticket}}", "instruction": CLASSES}}
    runs = [hosted("a", 2), hosted("a", 4, **terse), hosted("b", 6, **terse), hosted("a", 8)]
    found, said = reported(tmp_path / "out", *runs, flags=["--export"])
    assert [(x["task"], x["model"], round(12 * x["mean"])) for x in found["runs"]] == [
        ("items (run1)", "a", 2),
        ("items (terse)", "a", 4),
        ("items (terse)", "b", 6),
        ("items (run4)", "a", 8),
    ]
    assert [x["differences"] for x in found["pairs"][:3]] == [
        {"prompt": ["prompt.template"]},
        {"model": ["model.id"], "prompt": ["prompt.template"]},
        {},
    ]
    assert "no recorded setting" in said and "more than the model" not in said
    values = {x["run"]: x["value"] for x in table_of(tmp_path / "out/export/differences.csv")}
    assert json.loads(values["run 2 (run2)"]) == "{{ticket}}"


def test_other_designs_and_settings_are_marked(hosted, tmp_path):
    other = {"orders": "forward", "generation": {"max_tokens": 9, "repairs": 0}}
    found, said = reported(tmp_path / "out", hosted("a", 3, 6), hosted("b", 9, **other))
    assert found["pairs"][0]["differences"] == {
        "examples": ["examples.shown", "orders"],
        "settings": ["generation.max_tokens"],
        "model": ["model.id"],
    }
    assert (
        "| conditions | 2 | 1 |" in said
        and "| flip rate, example order | 25.0 | \N{EN DASH} |" in said
    )
    assert "The designs differ" in said and "(tickets: examples, settings, design)" in said
    assert read_json(tmp_path / "out" / "analysis.json")["transfer"] == []


def test_each_factor_gets_a_flip_rate_under_its_own_name(bench, endpoint, tmp_path):
    def answer(messages):
        text = "\n".join(each["content"] for each in messages)
        n, row = next((n, row) for n, row in enumerate(ROWS) if row["ticket"] in text)
        is_wrong = ("Mail:" in text and n < 6) or ("Please" in text and n >= 9)
        return TEAMS[(TEAMS.index(row["team"]) + is_wrong) % 3]

    endpoint.answer = answer
    study = {"name": "tickets", "items": {"count": 12, "reserve": 0}, "scoring": None}
    template = {"template": {"plain": "Ticket: {{ticket}}", "mail": "Mail: {{ticket}}"}}
    instruction = {"instruction": {"curt": "Name the team.", "polite": "Please name the team."}}
    runs = [
        bench.run(model={"id": name, "hosted": True}, vary=vary, prompt={"template": None}, **study)
        for name, vary in (("a", template | instruction), ("b", template))
    ]
    found, said = reported(tmp_path / "out", *runs)
    assert re.search(r"tickets† . mean .SD. . 62.5 \S+ . 75.0 \S+ . . . worst . 25.0 . 50.0", said)
    assert "| flip rate, template | 50.0 | 50.0 |" in said
    assert "| flip rate, instruction | 25.0 | \N{EN DASH} |" in said
    assert "| flip rate, example order | 0.0 | 0.0 |" in said
    assert read_json(runs[0] / "analysis.json")["factor_effects"]["template"]["includes_zero_shot"]
    assert "vary.instruction" in found["pairs"][0]["differences"]["prompt"]


def test_the_same_ids_with_other_labels_or_other_items_are_not_paired(bench, hosted, tmp_path):
    for name, rows in (("items", ROWS), ("pool", tickets("pool"))):
        write_lines(
            bench.folder / f"{name}.jsonl",
            [x | {"guess": "billing" if n % 2 else x["team"]} for n, x in enumerate(rows)],
        )
    fewer = hosted("b", 6, items={"count": 8, "reserve": 0})
    runs = hosted("a", 6), hosted("a", 6, data={"label": "guess"}), fewer
    found, said = reported(tmp_path / "out", *runs)
    assert [x["task"] for x in found["runs"]] == ["items (team)", "items (guess)", "items (team)"]
    assert found["pairs"] == read_json(tmp_path / "out" / "analysis.json")["transfer"] == []
    assert "These runs can't be tested" in said and "(items (team): items)" in said


def test_a_model_is_known_by_its_weights(bench, tmp_path):
    moved = shutil.copytree(bench.model, tmp_path / "first" / "checkpoint")
    other = save_model(tmp_path / "second" / "checkpoint", tiny_model(seed=1))
    models = moved, other, bench.model
    runs = [bench.run("--verify", "none", model={"id": str(each)}) for each in models]
    found, _ = reported(tmp_path / "out", *runs)
    names = [x["model"] for x in found["runs"]]
    assert names == ["first/checkpoint", "second/checkpoint", "first/checkpoint"]
    assert [list(x["differences"]) for x in found["pairs"]] == [["model"], [], ["model"]]
    assert (found["pairs"][1]["delta"], found["pairs"][1]["p"]) == (0, 1)


def test_format_1_runs_are_compared_with_later_ones(tmp_path):
    runs = (
        FORMAT_1 / "reference",
        REFERENCE,
        *(FORMAT_1 / x for x in ("task", "per-item", "local-written")),
    )
    found, _ = reported(tmp_path, *runs)
    assert len({(x["task"], x["model"]) for x in found["runs"]}) == 5
    assert len({x["model"] for x in found["runs"]}) == 1
    assert (found["pairs"][0]["items"], found["pairs"][0]["delta"]) == (64, 0)


def test_a_judges_run_is_refused_by_name(tmp_path):
    said = shotorder("report", REFERENCE, FORMAT_1 / "judge", "--out", tmp_path, code=2).stderr
    assert f"{FORMAT_1 / 'judge'} is a judge's run" in said and not any(tmp_path.iterdir())


def test_items_are_paired_by_id_and_must_fall_into_the_same_classes():
    run = read_parts(RunFolder(REFERENCE))[0]
    back = list(range(len(run.items)))[::-1]
    turned = replace(run, table=replace(run.table.with_items(back), label=1 - run.gold[back]))
    (pair,) = pairs("ab", [run, turned], [{}, {}])
    assert pair.interval == pairs("ab", [run, run], [{}, {}])[0].interval and pair.p == 1
    assert not pairs(
        "ab", [run, replace(run, table=replace(run.table, label=np.roll(run.gold, 1)))], [{}, {}]
    )


def test_equal_runs_are_rarely_called_different():
    run, rng, alarms, covered = (
        read_parts(RunFolder(REFERENCE))[0],
        np.random.default_rng(0),
        0,
        [],
    )
    for _ in range(200):
        ease, runs = rng.beta(1, 1, len(run.items)), []
        for _ in range(4):
            # A run's conditions agree on most items, so they are no independent evidence.
            known = np.where(rng.random(len(ease)) < ease, 0.9, 0.1)
            metric = (rng.random(run.correct.shape) < known)[..., None]
            runs.append(replace(run, table=replace(run.table, metric=metric)))
        found = pairs("abcd", runs, [{}] * 4)
        alarms += any(x.p_holm < 0.05 for x in found)
        covered += [x.interval[0] <= 0 <= x.interval[1] for x in found]
        assert covered[-6:] == [x.p >= 0.05 for x in found]
    assert alarms <= 12 and np.mean(covered) >= 0.93


@pytest.mark.slow
@pytest.mark.figures
def test_page_and_figures_of_odd_names(hosted, browser, tmp_path):
    name = ODD_NAMES[0]
    runs = hosted(name, 3, 6, name=name), hosted("b", 9, name=name)
    reported(tmp_path / "out", *runs, flags=["--export"])
    text, exported = open_page(browser, tmp_path / "out" / "report.html"), tmp_path / "out/export"
    assert text.count(name) > 4 and "Which runs differ?" in text
    assert browser.execute_script("return document.querySelectorAll('b').length") == 0
    first = table_of(exported / "comparison.csv")[0]
    assert first["task"] == first["model"] == f"'{name}"
    assert "&lt;b&gt;$x^$" in (exported / "comparison.svg").read_text()
    figures = [each.read_bytes() for each in exported.rglob("*.pdf")]
    assert figures and all(b"/FontFile2" in pdf and b"/Type3" not in pdf for pdf in figures)
