"""Hold a study's choices against the class names that its Parquet files carry."""

from shotorder.data.delimited import fold_name
from shotorder.data.labels import folded
from shotorder.data.rows import Rows
from shotorder.errors import InputError, brief


def check_class_names(splits: list[Rows]) -> list[str]:
    """Refuse a list of choices in another order than the names. A map can be meant: it warns."""
    study = splits[0].resources.study
    column, answers = str(study.data.label), study.prompt.answers
    by_file = {
        file: names
        for rows in splits
        for (file, name), names in rows.table.class_names.items()
        if fold_name(name) == fold_name(column)
    }
    if not by_file:
        return []
    (first, names), *others = by_file.items()
    for file, theirs in others:
        if _swapped(dict(enumerate(theirs)), names) is not None:
            raise InputError(
                f"{first} numbers the classes as {brief(names)}, but {file} as {brief(theirs)}. "
                "Save both with the same numbers."
            )
    if not answers:
        return []
    given = {
        row[column]: answers[gold]
        for rows in splits
        for row, gold in zip(rows.table.rows, rows.golds, strict=True)
        if gold is not None and row[column] in range(len(names))
    }
    number = _swapped(given, names)
    if number is None:
        return []
    problem = (
        f"{first} calls the label {number} {brief(names[number])}, but prompt.choices answers it "
        f"with {brief(given[number])}."
    )
    if isinstance(study.prompt.choices, dict):
        return [f"{problem} Correct the map, unless that is meant."]
    raise InputError(
        f"{problem}\nList the choices in the file's order, {brief(names)}, or if that is meant, "
        "write them as a map: {0: answer, ...}."
    )


def _swapped(given: dict[int, str], names: list[str]) -> int | None:
    """The first class that is given another one's name, and not its own."""
    known = [folded(name) for name in names]
    for number, name in sorted(given.items()):
        if folded(name) in known and known[number : number + 1] != [folded(name)]:
            return number
    return None
