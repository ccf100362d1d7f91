"""`check FILE` says what it left unread, and what it assumed."""

from helpers import read_json, shotorder, write_lines


def verdict(folder, configurations, columns=("example_set_id", "ordering_id"), code=0):
    rows = [
        {"example_config_id": name, "test_item_id": item, "score": item % 4 + shift}
        | dict(zip(columns, cells, strict=True))
        for name, shift, *cells in configurations
        for item in range(20)
    ]
    shown = shotorder("check", write_lines(folder / "a.jsonl", rows), code=code).stdout
    sentences = read_json(folder / "a-check" / "consistency.json")["verdict"]
    assert all(each in " ".join(shown.split()) for each in sentences)
    return " ".join(sentences[1:])


def test_ignored_columns_are_named(tmp_path):
    by_order = [(s + o, int(o == "r"), s, o, 1) for s in "AB" for o in "fr"]
    said = verdict(tmp_path, by_order, ("example_set", "ordering", "seconds"), code=1)
    assert "ignored: ['example_set', 'ordering', 'seconds']" in said
    assert "If 'example_set' means example_set_id" in said
    assert "If 'ordering' means ordering_id" in said and said.count("rename") == 2
    assert "an effect of order would be reported as one of sets" in said
    assert verdict(tmp_path, by_order, ("Example set id", "ordering_id", ""), code=1) == ""


def test_a_baseline_and_a_blank_set_are_named(tmp_path):
    sets = [("c1", 1, "None", "f"), ("c2", 0, "A", "f"), ("c3", 0, "A", "r"), ("c4", 0, "", "f")]
    said = verdict(tmp_path, sets)
    assert "zero-shot, for the name 'None', and so left out of the items' ranges: ['c1']" in said
    assert "its own set, for a blank example_set_id: ['c4']" in said
