"""`init` lists a question's options under letters, and each label still names the right one."""

import re

import pytest
from helpers import prompts_of, read_lines, shotorder, write_lines
from test_init import CASES, Started, lengthen_context, refusal, save


def answered(text):
    """For each example in a prompt: its question, and the text of the option that it gives."""
    found = re.findall(r": (.+)\n(?:Options:\n)?((?:\(?\w[.)] .+\n)+)Answer: (\S+)", text)
    assert len(found) >= 4
    return [
        (asked, re.search(rf"^{re.escape(mark)}\.? (.+)", lines, re.M)[1])
        for asked, lines, mark in found
    ]


def check_sums(text):
    for question, answer in answered(text):
        assert int(answer) == sum(map(int, re.findall(r"\d+", question)))


@pytest.mark.parametrize("name", ["no-header.csv", "nested-options.jsonl"])
def test_mmlu_and_arc_files(bench, name):
    started = Started(bench, CASES / name)
    assert started.study["prompt"]["options"]["marks"] == list("ABCD")
    check_sums(started.shown)


def test_bbh(bench, public_data):
    lengthen_context(bench)
    started = Started(bench, public_data / "bbh")
    assert "This study is of date_understanding.json alone" in started.notes
    assert started.study["prompt"]["options"]["marks"] == [f"({x})" for x in "ABCDEF"]
    assert all(re.fullmatch(r"\d\d/\d\d/\d{4}", x) for _, x in answered(started.shown))


def test_a_bbh_label_that_is_no_letter(bench, public_data):
    started = Started(bench, public_data / "bbh" / "movie_recommendation.json")
    assert sum(started.plan["skipped"].values()) == 1 and "In 1 rows" in started.notes


def arc_keys(n):
    return "ABC" if n % 4 else "123"


def inline(lead):
    return lambda n, asked, x, at: {
        "input": f"{asked}\nOptions:"
        + "".join(f"\n{lead.format(a)} {b}" for a, b in zip("ABC", x, strict=True)),
        "target": f"({'ABC'[at]})",
    }


LAYOUTS = {
    "positions": lambda n, asked, x, at: {"question": asked, "choices": x, "answer": at},
    "texts": lambda n, asked, x, at: {"question": asked, "options": x, "answer": x[at]},
    "a list in a cell": lambda n, asked, x, at: {"q": asked, "x": str(x), "answer": "abc"[at]},
    "lettered columns": lambda n, asked, x, at: {
        **{"question": asked, "C": x[2], "A": x[0], "B": x[1]},
        **{"D": "" if n % 2 else "0", "answer": "ABC"[at]},
    },
    "numbered columns": lambda n, asked, x, at: {
        **{"question": asked, "answer": at + 1},
        **{f"option{k + 1}": each for k, each in enumerate(x)},
    },
    "own keys": lambda n, asked, x, at: {
        "question": asked,
        "choices": {"label": list(arc_keys(n)), "text": x},
        "answerKey": arc_keys(n)[at],
    },
    "objects": lambda n, asked, x, at: {
        "question": {
            "stem": asked,
            "choices": [{"text": a, "label": b} for a, b in zip(x, arc_keys(n), strict=True)],
        },
        "answerKey": arc_keys(n)[at],
    },
    "in the text": inline("({})"),
    "in the text, with stops": inline("{}."),
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_keep_the_right_answer(bench, layout):
    rows = [
        LAYOUTS[layout](
            n, f"What is {n} plus 9?", [str(n + 9 + k - n % 3) for k in range(3)], n % 3
        )
        for n in range(24)
    ]
    Started(bench, write_lines(bench.folder / "a.jsonl", rows))
    out = bench.new_out()
    where = ["--out", out, "--private", f"{out}-private"]
    shotorder("run", bench.folder / "new" / "study.yaml", *where, "--verify", 2)
    shotorder("audit", *where)
    records = read_lines(out / "records.jsonl")
    assert len(records) == 7 * 12 and all(x["gold"] == x["item"] % 3 for x in records)
    check_sums(max(prompts_of(out).values(), key=len))


def test_a_blank_option_moves_no_letter(bench):
    rows = [[f"What is {n} plus 1?", n - 1, n if n != 5 else "", n + 1, "C"] for n in range(24)]
    started = Started(bench, save(bench.folder / "a.csv", [["q", *"ABC", "answer"], *rows]))
    assert sum(started.plan["skipped"].values()) == 1
    check_sums(started.shown)


def test_a_second_text_with_no_header_is_not_taken_for_an_option(bench):
    rows = [[f"Story {n} here", f"Is it {n}?", "yes", "no", "AB"[n % 2]] for n in range(24)]
    path = save(bench.folder / "a.csv", rows)
    assert "can't tell how" in refusal(bench, path, "--label", "c5", "--no-header")


def test_a_tie_stays_a_class(bench):
    rows = [
        {"answer_a": f"One {n}", "answer_b": f"Two {n}", "label": "AB"[n % 2] if n > 3 else "tie"}
        for n in range(48)
    ]
    started = Started(
        bench,
        write_lines(bench.folder / "a.jsonl", rows),
        "--text",
        "answer_a",
        "--text",
        "answer_b",
    )
    assert started.plan["choices"] == ["A", "B", "tie"]
