"""`init` merges, shows and takes for a header nothing doubtful without a word."""

import pytest
from helpers import TEAMS, read_lines, shotorder, tickets, write_lines
from test_init import Started, refusal, save

NLI = ["entailment", "neutral", "contradiction"]


def started_from(bench, rows, *flags):
    return Started(bench, write_lines(bench.folder / "a.jsonl", rows), *flags)


def text_file(bench, lines, name="a.csv"):
    (bench.folder / name).write_text("\n".join(lines) + "\n")
    return bench.folder / name


@pytest.mark.parametrize("codes", [["1.1", "1.10", "1.2"], ["001", "01", "1"]])
def test_codes_that_are_one_number_stay_classes(bench, codes):
    rows = [[f"Note {n}", codes[n % 3]] for n in range(24)]
    rows[4][1] += " "
    started = Started(bench, save(bench.folder / "a.csv", [["text", "label"], *rows]))
    assert "with 3 classes" in started.notes and "kept as separate classes" in started.notes
    assert [each.removesuffix(".") for each in started.plan["choices"]] == codes
    assert "read as one number" not in started.shown
    out = bench.new_out()
    shotorder("run", bench.folder / "new" / "study.yaml", "--out", out, "--verify", "none")
    shotorder("audit", out)
    assert all(x["gold"] == x["item"] % 3 for x in read_lines(out / "records.jsonl"))


def test_spellings_of_one_class_are_named(bench):
    rows = [{"text": f"Note {n}", "label": ["0", "1", "1", "1.0"][n % 4]} for n in range(24)]
    started = started_from(bench, rows)
    assert started.plan["choices"] == ["0", "1"] and "one class: [['1', '1.0']]" in started.notes


def test_a_study_that_merges_codes_is_refused(bench):
    for part in ("pool", "items"):
        rows = [x | {"team": ["1.1", "1.10", "2"][n % 3]} for n, x in enumerate(tickets(part))]
        write_lines(bench.folder / f"{part}.jsonl", rows)
    said = bench.refusal(prompt={"choices": {"1.1": "billing", "2": "account"}})
    assert "['1.1', '1.10'] are equal as numbers" in said
    choices = {"1.1": "billing", "1.10": "shipping", "2": "account"}
    assert bench.plan(prompt={"choices": choices})["conditions"][1]["labels"] == [0, 1, 2]


def test_columns_that_spell_the_label_are_not_shown(bench):
    rows = [
        x
        | {
            "Why": f"Rule {n} applies here",
            "model_output": f"For case {n} I say {(x['team'] if n % 4 else 'billing').upper()}.",
            "hint": f"Case {n} is one of {', '.join(TEAMS)}",
        }
        for n, x in enumerate(tickets("items"))
    ]
    started = started_from(bench, rows, "--label", "team")
    assert started.template == "Ticket: {{ticket}}\nHint: {{hint}}\nTeam:"
    assert "['model_output'] would give the answer away" in started.notes
    assert "Warning" not in started.notes
    flags = ["--label", "team", "--text", "model_output", "--out", bench.folder / "b.yaml"]
    said = shotorder("init", bench.folder / "a.jsonl", *flags).stdout
    assert "Warning: 'model_output' is shown, and often spells the label" in said


def test_a_passage_may_hold_a_written_answer(bench):
    rows = [
        {"context": f"Box {n} is in Town{n}.", "question": f"Where is box {n}?"}
        | {"draft": f"It is Town{n}", "answer": f"Town{n}"}
        for n in range(24)
    ]
    template = "Context: {{context}}\nQuestion: {{question}}\nAnswer:"
    assert started_from(bench, rows).template == template


def test_snli_and_mnli(bench):
    rows = [
        {
            "annotator_labels": [NLI[n % 3]] * 4 + [NLI[0]],
            "gold_label": "-" if n == 7 else NLI[n % 3],
            "sentence1": f"Dog {n} runs.",
            "sentence1_binary_parse": f"( ( Dog {n} ) ( runs . ) )",
            "sentence1_parse": f"(ROOT (S (NP (NN Dog) (CD {n})) (VP (VBZ runs)) (. .)))",
            "sentence2": f"Pet {n} moves.",
        }
        for n in range(48)
    ]
    started = started_from(bench, rows)
    assert started.template == "Sentence1: {{sentence1}}\nSentence2: {{sentence2}}\nGold label:"
    assert started.plan["choices"] == sorted(NLI) and sum(started.plan["skipped"].values()) == 1
    assert "'-' is taken to mean no label" in started.notes


def test_hellaswag_shows_its_context_once(bench):
    rows = [
        {"ctx_a": f"Man {n} is on a roof.", "ctx_b": f"the helper {n}", "about": f"{n} is on"}
        | {
            "ctx": f"Man {n} is on a roof. The helper {n}",
            "copy": f"Man {n} is on a roof. The helper {n}",
        }
        | {"endings": ["sits.", "flies."], "label": n % 2}
        for n in range(24)
    ]
    started = started_from(bench, rows)
    assert started.template == "About: {{about}}\nCtx: {{ctx}}\nAnswer:"
    assert "'ctx_a' repeats 'ctx'" in started.notes


@pytest.mark.parametrize("label", [lambda n: f"Town{n}", lambda n: "ab"[n % 2] if n else "rare"])
def test_a_first_row_that_may_be_data_is_asked_about(bench, label):
    path = save(bench.folder / "a.csv", [[f"Where is box {n}?", label(n)] for n in range(24)])
    assert "Pass --no-header or --header" in refusal(bench, path)
    assert Started(bench, path, "--label", "c2").study["data"]["header"] is False


ROWS = [f"Note {n},{'ab'[n % 2]}" for n in range(24)]


def test_a_comment_is_no_header(bench):
    started = Started(bench, text_file(bench, ["# comment, x", "#by me, today", "text,y", *ROWS]))
    assert started.template == "Text: {{text}}\nY:" and started.plan["choices"] == ["a", "b"]


def test_a_comment_above_no_header_is_asked_about(bench):
    path = text_file(bench, ["# text,label", *ROWS])
    assert "may be a comment or the header" in refusal(bench, path)
    flags = ["--no-header", "--out", bench.folder / "b.yaml"]
    assert "is read as a row" in shotorder("init", path, *flags).stdout
    assert Started(bench, path, "--header").plan["choices"] == ["a", "b"]


def test_r_row_names(bench):
    rows = [f'"{n + 1}"\t"Note {n}"\t"{TEAMS[n % 3]}"' for n in range(24)]
    path = text_file(bench, ['"ticket"\t"team"', *rows], "a.tsv")
    data = {"pool": "a.tsv", "items": "a.tsv", "id": None}
    assert "row.names = FALSE" in refusal(bench, path)
    assert "row.names = FALSE" in bench.refusal(data=data)
    text_file(bench, ['\t"ticket"\t"team"', *rows], "a.tsv")
    assert Started(bench, path).plan["choices"] == sorted(TEAMS)


def test_r_escaped_quotation_marks(bench):
    rows = [f'"Say \\"{n}\\" now"\t"{TEAMS[n % 3]}"' for n in range(24)]
    assert "qmethod" in refusal(bench, text_file(bench, ['"ticket"\t"team"', *rows], "a.tsv"))


def test_na_cells_are_counted(bench):
    started = Started(bench, text_file(bench, ["text,label", *ROWS, "NA,a"]))
    assert "'text', 1 of 25 cells have a text such as NA" in started.shown
