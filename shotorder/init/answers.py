"""Work out from the labels what the model is to answer."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import product
from math import ceil
from typing import Any

from shotorder import limits
from shotorder.data.labels import WAYS, code_of, folded, label_text, spells_no_value
from shotorder.data.lists import is_list_of_texts, parse_list
from shotorder.data.tables import Row
from shotorder.errors import InputError, brief
from shotorder.score.forms import AMOUNT, TEX
from shotorder.score.objects import as_object

# Each mark, and the regex that finds the answer after it in a reply.
_MARKS = {
    "####": r"#### *(.+)",
    "answer is:": r"[Aa]nswer is:? *(.+)",
    "answer is": r"[Aa]nswer is:? *(.+)",
    "Answer:": r"[Aa]nswer: *(.+)",
    "answer:": r"[Aa]nswer: *(.+)",
}
_LONGEST_ANSWER = 100
# Arithmetic takes more tokens than prose, and a model is often wordier than the data.
_CHARACTERS_PER_TOKEN = 2
_LEAST_TOKENS = 256
LABEL_NAMES = (
    *("label", "gold", "gold_label", "target", "answer", "answers", "answerkey", "correct_answer"),
    *("class", "category", "sentiment", "intent", "labels", "coarse_label"),
)
_LETTER = re.compile(r"\(?([A-J])\)?", re.IGNORECASE)
_LISTED = re.compile(r"(^|\s)\(?A[.):]\s.*\s\(?B[.):]\s", re.DOTALL | re.IGNORECASE)
_OPTION = re.compile(
    r"(option|opt?|choice|ending|sol|answer|ans|distractor)[\W_]*([0-9]+|[a-j])"
    r"|(options|choices|endings|candidates)(\..*)?",
    re.IGNORECASE,
)
# As people write a missing label. SNLI has a dash where its annotators disagreed.
_NO_LABEL = re.compile(r"[-?.\u2013\u2014]+")
_LONGEST_WRITTEN = 100
_FORMULAS = (
    'Some labels are formulas, so answers are compared as maths. That needs the "math" extra.'
)
# By column, each labelled row's cell. A nested field is a column, and an absent one is None.
Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Worked:
    mark: str
    # For each label, whether it ends in the mark and an answer.
    is_marked: list[bool]
    match: str
    max_tokens: int

    @property
    def regex(self) -> str:
        return _MARKS[self.mark]

    @property
    def instruction(self) -> str:
        """Zero-shot has no example to show the form."""
        ending = f"The {self.mark}" if self.mark.startswith("answer is") else self.mark
        return f'Think step by step. End with a line that has "{ending}" and the answer alone.'

    def label(self, cell: str) -> str:
        """The expression for the answer in `cell`. It is blank for a row that has none."""
        answer = f"{cell}.split({self.mark!r})[-1] | trim"
        if all(self.is_marked):
            return f"{{{{{answer}}}}}"
        is_marked = f"{self.mark!r} in ({cell} or '') | string and '\\n' not in {answer}"
        return f"{{{{{answer} if {is_marked} else ''}}}}"


def _find_worked(labels: list[Any]) -> Worked | None:
    """None unless nine in ten labels have reasoning and then one of the marks."""
    for mark in _MARKS:
        parts = [
            label.rpartition(mark) if isinstance(label, str) else ("", "", "") for label in labels
        ]
        is_marked = [bool(seen and re.fullmatch(".+", last.strip())) for _, seen, last in parts]
        answers = [
            last.strip().removesuffix(".")
            for (work, _, last), has_answer in zip(parts, is_marked, strict=True)
            if has_answer and len(work.split()) > 2 and len(last) <= _LONGEST_ANSWER
        ]
        if len(answers) >= 0.9 * len(labels):
            numbers = sum(bool(AMOUNT.fullmatch(answer)) for answer in answers)
            tokens = 64 * ceil(
                max(len(str(label)) for label in labels) / _CHARACTERS_PER_TOKEN / 64
            )
            tokens = min(max(tokens, _LEAST_TOKENS), limits.GENERATED_TOKENS)
            match = "number" if numbers > len(answers) / 2 else "text"
            return Worked(
                mark, is_marked, "math" if any(map(TEX.search, answers)) else match, tokens
            )
    return None


@dataclass
class AnswerGuess:
    """Fixed classes, a column with each row's own choices, or neither: the model writes."""

    # For each labelled row, what a single file's split is stratified by.
    strata: list[Any]
    # Label to answer.
    classes: dict[str, str] = field(default_factory=dict)
    options: str | None = None
    notes: list[str] = field(default_factory=list)
    worked: Worked | None = None
    # Columns with one text for each numbered class, which would give the answer away.
    twins: list[str] = field(default_factory=list)
    # How a written answer is compared with the label.
    match: str = "text"


def unlabelled(labels: list[Any], has_names: bool) -> tuple[list[bool], list[str]]:
    """Whether each row has no label, and notes. Public data sets write -1 for none."""
    values = [
        None if label_text(label) is None or label == [] else folded(str(label)) for label in labels
    ]
    counts, notes = Counter(values), []
    doubtful: list[str | Decimal] = [
        x for x in counts if x and (spells_no_value(x) or _NO_LABEL.fullmatch(str(x)))
    ]
    others = counts.keys() - {None, -1, *doubtful}
    if counts[Decimal(-1)] and others == set(range(len(others))):
        doubtful.append(Decimal(-1))
    missing: set[object] = {None}
    # Only a map of classes can leave out a label that isn't blank.
    if not has_names and not _are_classes([counts[other] for other in others]):
        doubtful = []
    for value in doubtful:
        spelt = brief(labels[values.index(value)])
        if has_names or not others or counts[value] < len(labels) / 10:
            missing.add(value)
            notes.append(
                f"The label {spelt} is taken to mean no label. If it is a class, add it to "
                "prompt.choices."
            )
        else:
            notes.append(
                f"The label {spelt} is taken as a class. If it means no label, remove it from "
                "prompt.choices and set data.skip_unusable: true."
            )
    is_missing = [value in missing for value in values]
    if any(is_missing):
        notes.append(
            f"{sum(is_missing):,} of {len(is_missing):,} rows have no label, so "
            "data.skip_unusable: true leaves them out."
        )
    return is_missing, notes


def guess_answers(
    rows: list[Row], columns: Columns, label: str, names: list[str] | None
) -> AnswerGuess:
    """`rows` are those with a label. `names` are the file's own for its numbered classes."""
    labels = columns[label]
    if any(isinstance(label, list) or is_list_of_texts(label) for label in labels):
        reading = (
            "Each label is read as a list of accepted answers, and any one of them is right. If "
            "the answer needs all of them, set generation.match: set."
        )
        return _written(label, labels, reading)
    if answer_guess := _per_row_choices(rows, labels):
        return answer_guess
    if worked := _find_worked(labels):
        return _chain_of_thought(label, worked)
    if all(as_object(str(label)) for label in labels):
        note = "The labels are JSON objects, so a reply gets credit for each field that is right."
        return AnswerGuess([0] * len(labels), notes=[note], match="json")
    keys = [code_of(str(label)) for label in labels]
    counts = Counter(keys)
    if len(counts) < 2:
        raise InputError(f"{label!r} has one value only; name the answers' column with --label")
    if not names and not _are_classes(list(counts.values())):
        return _written(label, labels, f"{label!r} has {len(counts):,} different values.")
    return _classes(columns, label, keys, names)


def _are_classes(counts: list[int]) -> bool:
    """Decide from the labels' counts. Even many labels are classes if few occur only once."""
    if len(counts) > min(max(sum(counts) / 2, 2), limits.CHOICES):
        return False
    return len(counts) <= 20 or counts.count(1) <= len(counts) / 3


def unlisted_options(
    columns: Columns, label: str, answers: AnswerGuess, shown: list[str]
) -> list[str]:
    """The columns of options that the label points at, unless the prompt has them by that name."""
    if answers.options:
        return []
    others = [name for name in columns if name != label]
    lists = [name for name in others if isinstance(columns[name][0], list)]
    lists += [name for name in others if is_list_of_texts(columns[name][0])]
    options = [name for name in others if _OPTION.fullmatch(name.strip())]
    if answers.classes and all(_LETTER.fullmatch(class_name) for class_name in answers.classes):
        if any(_LISTED.search(str(columns[name][0])) for name in shown):
            return []
        letters = [name for name in others if _LETTER.fullmatch(name.strip())]
        unnamed = [name for name in others if re.fullmatch("c[0-9]+", name)][1:]
        options = options or lists or letters or unnamed
    if len(options) < 2 and not set(options) & set(lists):
        return []
    marks = {name.strip()[-1].casefold() for name in options if name in shown}
    is_named = (
        answers.classes and {class_name.casefold() for class_name in answers.classes} <= marks
    )
    return [] if is_named else options


def _per_row_choices(rows: list[Row], labels: list[Any]) -> AnswerGuess | None:
    """A column of lists in which every row's label picks an entry."""
    for name, way in product(rows[0], WAYS):
        picks, repeating = [], 0
        for row, label in zip(rows, labels, strict=True):
            try:
                listed = parse_list(row.get(name))
                is_list = isinstance(listed, list) and len(listed) > 1
                pick = way(str(label), tuple(map(str, listed))) if is_list else None
            except InputError:
                pick = None
            if pick is None:
                break
            picks.append(pick)
            repeating += len(set(map(str, listed))) < len(listed)
        # A list that repeats its entries holds votes, such as SNLI's `annotator_labels`.
        if len(picks) == len(rows) > 2 * repeating:
            note = (
                f"Each of a row's {name!r} is scored as the answer; the prompt doesn't list them."
            )
            return AnswerGuess(picks, options=name, notes=[note])
    return None


def _chain_of_thought(label: str, worked: Worked) -> AnswerGuess:
    kind = {"number": "a number", "math": "a formula"}.get(worked.match, "text")
    notes = [
        f"{label!r} holds worked answers. Examples show them whole, the model writes its own, and "
        f"what follows {worked.mark!r} is compared as {kind}."
    ]
    if unmarked := worked.is_marked.count(False):
        notes.append(
            f"{unmarked:,} of them don't end in {worked.mark!r} and an answer, so "
            "data.skip_unusable: true leaves them out."
        )
    return AnswerGuess([0] * sum(worked.is_marked), notes=notes, worked=worked)


def _written(label: str, labels: list[Any], why: str) -> AnswerGuess:
    texts = [label for label in labels if isinstance(label, str) and not is_list_of_texts(label)]
    long = [
        text
        for text in texts
        if "\n" in text.strip() or "####" in text or len(text) > _LONGEST_WRITTEN
    ]
    if len(long) > len(labels) / 10:
        raise InputError(
            f"{label!r} holds worked or long answers, such as {brief(long[0])}, and only a short "
            "answer can be compared.\nEnd each with `####`, `The answer is` or `Answer:` and the "
            "answer, or name a column that has the answer alone with --label."
        )
    numbers = [folded(str(label)) for label in labels]
    if sum(isinstance(number, Decimal) and number % 1 != 0 for number in numbers) > len(labels) / 2:
        raise InputError(
            f"{label!r} holds scores on a continuous scale, not classes or answers.\nRound them to "
            "a few steps, and see docs/judges.md for a study of a judge."
        )
    notes = [f"{why} The model writes its answer, and the first line is compared with the label."]
    has_formulas = any(TEX.search(str(label)) for label in labels)
    notes += [_FORMULAS] * has_formulas
    return AnswerGuess([0] * len(labels), notes=notes, match="math" if has_formulas else "text")


def _classes(columns: Columns, label: str, keys: list[str], names: list[str] | None) -> AnswerGuess:
    # By class, the ways that the data spells it. The commonest comes first.
    typed: dict[str, list[str]] = {}
    for spelling, _ in Counter(map(str, columns[label])).most_common():
        typed.setdefault(code_of(spelling), []).append(spelling)
    spellings = {key: spellings[0].strip() for key, spellings in typed.items()}
    order = sorted(typed, key=lambda key: (isinstance(folded(key), str), folded(key), key))
    values = Counter(map(folded, order))
    alike = [key for key in order if values[folded(key)] > 1]
    words, notes = spellings, list(_spelling_notes(typed, alike))
    twins: list[str] = []
    if names and set(order) <= set(map(str, range(len(names)))):
        words = {str(number): name for number, name in enumerate(names)}
        notes.append("The answers are the file's own names for its classes.")
    elif not any(isinstance(value, str) for value in values):
        twins = list(_twins(columns, label, keys))
        # Answers are published with a run, so a column such as an agent's address isn't copied.
        if named := next((name for name in twins if _is_named_as_label(name, label)), None):
            words = dict(zip(keys, (str(cell).strip() for cell in columns[named]), strict=True))
            notes.append(f"The answers are the classes' names in {named!r}.")
        else:
            notes.append(
                "The labels are numbers. If they stand for words, put those in prompt.choices."
            )
            notes += [
                f"{name!r} has one text for each class, so it may name them." for name in twins
            ]
    answers = [words[key] for key in order]
    counts = Counter(keys)
    rare = [spellings[key] for key in order if counts[key] == 1]
    if rare and max(counts.values()) > 2:
        notes.append(
            f"These labels occur once only: {brief(rare, 90)}. If they are mistakes, remove them "
            "from prompt.choices and set data.skip_unusable: true."
        )
    # Codes that are one number match only as typed, so each spelling needs its own line.
    classes = {
        spelling: answer
        for key, answer in zip(order, answers, strict=True)
        for spelling in (typed[key] if key in alike else [spellings[key]])
    }
    return AnswerGuess(keys, classes, notes=notes, twins=twins)


def _spelling_notes(typed: dict[str, list[str]], alike: list[str]) -> Iterator[str]:
    if alike:
        yield (
            f"Labels that are equal as numbers are kept as separate classes: {brief(alike, 90)}. "
            "If some are one class, give them one answer in prompt.choices."
        )
    if merged := [
        spellings
        for spellings in typed.values()
        if len({spelling.strip() for spelling in spellings}) > 1
    ]:
        yield f"Spellings that are taken as one class: {brief(merged, 120)}."


def _twins(columns: Columns, label: str, keys: list[str]) -> Iterator[str]:
    """The columns that give each numbered class one text, such as `label_text`."""
    for name, cells in columns.items():
        is_words = all(isinstance(cell, str) and re.search(r"[^\W\d_]", cell) for cell in cells)
        if name != label and is_words:
            pairs = set(zip(keys, cells, strict=True))
            if len(pairs) == len(set(keys)) == len(set(cells)):
                yield name


def _is_named_as_label(column: str, label: str) -> bool:
    """Whether the name suggests a label, as `category` does, or `team` beside `team_id`."""
    stem, label_stem = (
        re.sub(r"[\W_]*(text|name|str|id|idx|code)$", "", name.rpartition(".")[2].strip().lower())
        for name in (column, label)
    )
    return stem in (*LABEL_NAMES, label_stem)
