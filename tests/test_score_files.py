"""`check FILE` reads other harnesses' layouts, names and words."""

import csv

import numpy as np
import pytest
from helpers import ROOT, read_json, read_lines, shotorder, write_lines

from shotorder.gate.file_rows import FileOptions
from shotorder.gate.from_file import ScoreFile

CASES = ROOT / "tests" / "cases"
ITEMS = range(20)


def grade(configuration, item):
    return 1 + item % 4 + (configuration == "B" and item == 0)


def long_rows(score=grade, **more):
    return [
        {"example_config_id": name, "test_item_id": item, "score": score(name, item)}
        | {column: cell(name, item) for column, cell in more.items()}
        for name in "AB"
        for item in ITEMS
    ]


def sheet_rows(**more):
    return [
        {"test_item_id": item, "A": grade("A", item), "B": grade("B", item)}
        | {column: cell(item) for column, cell in more.items()}
        for item in ITEMS
    ]


@pytest.fixture
def save(tmp_path):
    def saved(rows, name="scores.csv", delimiter=","):
        if name.endswith(".jsonl"):
            return write_lines(tmp_path / name, rows)
        with (tmp_path / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / name

    return saved


@pytest.fixture
def report(tmp_path):
    def checked(path, *flags, code=0):
        shotorder("check", path, "--out", tmp_path / "out", *flags, code=code)
        return read_json(tmp_path / "out" / "consistency.json")

    return checked


def refusal(path, *flags):
    return " ".join(shotorder("check", path, *flags, code=2).output.split())


def read(path, columns="", values="", sides=None, scale=None):
    """The scores behind the report, for what it doesn't repeat."""
    return list(ScoreFile(path, FileOptions.parse([columns], [values], sides)).scores(scale, None))


def test_columns_name_nested_fields(tmp_path, save, report):
    expected = report(save(long_rows()))["per_item_analysis"]
    rows = [
        {"prompt": {"Label": name}, "id": item, "result": {"grade": score}, "score": 0}
        for name, item, score in map(dict.values, long_rows())
    ]
    flags = ["--columns", "example_config_id=prompt.label, Test item id=id"]
    found = report(save(rows, "own.jsonl"), *flags, "--columns", "score=result.grade")
    assert found["per_item_analysis"] == expected
    logged = read_lines(tmp_path / "out" / "check-log.jsonl")[-2]["inputs"]
    assert logged["columns"]["score"] == ["result.grade"]


def test_a_column_that_is_taken_does_not_also_stand_for_its_name(save):
    rows = long_rows(judge=lambda name, item: item % 2)
    [scores] = read(save(rows), "score=judge")
    assert scores.judge is None and scores.means[0, :3].tolist() == [0, 1, 0]


def test_values_give_words_their_scores(save):
    words = ["Good", " bad", "A=B", "so, so", "skipped"]
    rows = long_rows(lambda name, item: words[item % 5], gold=lambda name, item: "GOOD")
    [scores] = read(save(rows), values='good=1,BAD=0,A=B=0.5,"so, so=0.25",skipped=cannot_assess')
    assert scores.grades[0, :5, 0].tolist() == [1, 0, 0.5, 0.25, np.inf]
    assert set(scores.gold) == {1}


def test_pass_and_fail_are_read_as_true_and_false(tmp_path, report):
    case = CASES / "gate" / "pass-fail.csv"
    plain = tmp_path / "plain.csv"
    plain.write_text(case.read_text().replace("PASS", "true").replace("FAIL", "false"))
    assert report(case) == report(plain)


def test_fail_among_numbers_is_a_failed_call(save, report):
    found = report(save(long_rows(lambda name, item: 1 + item % 4 if item else "FAIL")), code=1)
    assert found["scale"]["min"] == 1 and "failures: 'FAIL' (2)" in " ".join(found["verdict"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--columns grade=score", "Your column comes second, as in score=grade"),
        ("--columns scroe=grade", "Did you mean 'score'?"),
        ("--columns score", "takes pairs"),
        ("--columns score=grade", "no column 'grade'"),
        ("--columns gold=human", "no column 'human'"),
        ("--columns gold=a,gold=b", "names gold twice"),
        ("--columns gold=score,score=score", "both score and gold"),
        ("--columns score=x*", "No column matches"),
        ("--columns score=score,score=other", "has example_config_id too"),
        ("--values partly=0,5", "not '5'"),
        ("--values 1=good", "'good' is no score"),
        ("--values a=1,A=2", "two scores"),
        ("--sides shown", "has none"),
        ("--sides left", "data or shown"),
    ],
)
def test_unusable_flags_are_explained(save, flags, expected):
    assert expected in refusal(save(long_rows(other=grade)), *flags.split())


def test_a_sheet_gives_the_long_files_figures(save, report):
    expected = report(save(long_rows()))["per_item_analysis"]
    sheet = sheet_rows(question=lambda item: f"Why {item}?", gold=lambda item: 2)
    found = report(save(sheet), code=1)
    assert found["per_item_analysis"] == expected
    assert "each read as a configuration: ['A', 'B']" in " ".join(found["verdict"])
    rows = [
        {"id": item, "run 1": a, "Run 2": b, "mean": 9}
        for item, a, b in map(dict.values, sheet_rows())
    ]
    for named in ("score=run*", "score=run 1,score=run 2"):
        [scores] = read(save(rows), f"test_item_id=id,{named}")
        assert scores.means.tolist() == [[grade(name, item) for item in ITEMS] for name in "AB"]


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        ("Mean", lambda item: 2.5, "'Mean' is not named like one"),
        ("human_score", lambda item: 1 + item % 4, "'human_score' is not named like one"),
        ("elapsed", lambda item: 900 + item, "'elapsed' runs from 900 to 919"),
        ("C", lambda item: "error", "'C' has no score"),
    ],
)
def test_a_sheets_doubtful_column_is_asked_about(save, column, cell, expected):
    assert expected in refusal(save(sheet_rows(**{column: cell})))


def test_one_other_column_is_not_taken_for_the_scores(save):
    rows = [{"test_item_id": item, "grade": item % 4} for item in ITEMS]
    assert "--columns score=NAME" in refusal(save(rows))


def test_a_file_needs_no_column_of_configurations(save):
    rows = [{"test_item_id": item, "score": item % 4} for item in ITEMS]
    [scores] = read(save(rows))
    assert scores.means.tolist() == [[item % 4 for item in ITEMS]] and scores.few_shot == [0]
    assert "--columns example_config_id=NAME" in refusal(save(rows + rows))
    by_set = [row | {"example_set_id": "A", "ordering_id": x} for x in "fr" for row in rows]
    assert [each.id for each in read(save(by_set))[0].configurations] == ["A/f", "A/r"]


@pytest.mark.parametrize(("mark", "delimiter"), [(".", ","), (",", ";")])
def test_gold_takes_averages_and_gaps(save, mark, delimiter):
    golds = [f"3{mark}667", "", "NA", "2"]
    rows = long_rows(gold=lambda name, item: golds[item % 4] if name == "B" else "")
    [scores] = read(save(rows, delimiter=delimiter))
    np.testing.assert_array_equal(scores.gold[:4], [3.667, np.nan, np.nan, 2])


def test_each_criterion_has_its_own_gold_and_judges_share_it(save):
    rows = [
        row | {"criterion": criterion, "judge": judge, "gold": gold if judge == "x" else ""}
        for criterion, gold in (("tone", 1), ("facts", 4))
        for judge in "xy"
        for row in long_rows()
    ]
    assert [set(each.gold) for each in read(save(rows))] == [{1}, {1}, {4}, {4}]


@pytest.mark.parametrize(
    ("gold", "expected"),
    [
        (lambda name, item: grade(name, item), "line 22: item 0 has the gold '2', but '1' at"),
        (lambda name, item: "Paris", "line 2: the gold 'Paris' is no score"),
        (lambda name, item: 80, "outside --scale 1 5"),
    ],
)
def test_unusable_gold_is_refused(save, gold, expected):
    assert expected in refusal(save(long_rows(gold=gold)), "--scale", 1, 5)


def test_gold_on_another_scale_is_pointed_out(save):
    [scores] = read(save(long_rows(gold=lambda name, item: 5 * item)))
    assert "The gold runs from 0 to 95, and the scores from 1 to 4" in scores.unread[-1]


def pairs(score, swaps=("false", "TRUE")):
    return [
        {"test_item_id": item, "swap": swap, "score": score(item, is_swapped)}
        for is_swapped, swap in enumerate(swaps)
        for item in ITEMS
    ]


def test_swapped_scores_count_in_the_datas_order(save):
    [scores] = read(save(pairs(lambda item, is_swapped: item % 2)))
    assert [x.levels for x in scores.configurations] == [{"swap": "unswapped"}, {"swap": "swapped"}]
    assert len(scores.sets) == 1 and scores.means[0].tolist() == scores.means[1].tolist()
    assert "--sides shown" in scores.unread[-1]


def test_places_as_shown_are_mirrored_only_when_told(save):
    path = save(pairs(lambda item, is_swapped: "AB"[item % 2 ^ is_swapped] if item else "tie"))
    values = "A=1,tie=0.5,B=0"
    [scores] = read(path, values=values, sides="shown", scale=(0, 1))
    assert scores.means[:, :3].tolist() == [[0.5, 0, 1]] * 2
    assert read(path, values=values, sides="data")[0].means[1, :3].tolist() == [0.5, 1, 0]
    assert "pass --sides data" in refusal(path, "--values", values)
    assert "needs --scale" in refusal(path, "--values", values, "--sides", "shown")
    lopsided = "--values A=0,B=1,tie=2 --sides shown --scale 0 2"
    assert "tie must be its middle, 1" in refusal(path, *lopsided.split())


@pytest.mark.parametrize(
    ("swaps", "expected"),
    [(("1", "2"), "swap is '2'"), (("", "yes"), "swap is empty"), (("no",), "no single partner")],
)
def test_an_unclear_swap_is_refused(save, swaps, expected):
    assert expected in refusal(save(pairs(lambda item, is_swapped: item % 2, swaps)))
