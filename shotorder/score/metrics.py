"""The metrics for free text. Each turns a reply's line into an answer, and says if it is right."""

import json
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from shotorder.errors import InputError, brief
from shotorder.score import forms, formulas
from shotorder.score.entries import Ranking, ToolCall, has_call_mark
from shotorder.score.interface import TextMetric
from shotorder.score.objects import as_object, json_objects, one_spelling


def undecorated(text: str) -> str:
    """On one line, without Markdown, quotation marks or TeX around it, or a closing full stop."""
    text = unicodedata.normalize("NFC", text).translate(forms.SAME_MARKS)
    text = forms.TEX_THOUSANDS.sub(",", forms.BOLD.sub(r"\2", " ".join(text.split())))
    for _ in range(forms.MOST_WRAPPERS):
        text = _unwrapped(forms.FULL_STOP.sub("", text))
    return text


def _unwrapped(text: str) -> str:
    for opening, closing in forms.WRAPPERS:
        inside = text[len(opening) : -len(closing)]
        if text == opening + inside + closing and inside.strip() and opening not in inside:
            return inside.strip()
    return text


def _without_lead_in(text: str) -> str:
    """Undecorated, and without an opening "The answer is"."""
    return undecorated(forms.LEAD_IN.sub("", undecorated(text)))


def as_text(text: str) -> str:
    """Without case, decoration, a leading article, or the commas and full stops among words."""
    text = forms.ARTICLE.sub("", _without_lead_in(text).casefold())
    if forms.ONE_GROUPED_NUMBER.fullmatch(text):
        text = text.replace(",", "")
    return forms.ABBREVIATION.sub("", forms.WORD_BREAK.sub(" ", text))


def as_number(text: str) -> str | None:
    """One spelling of the value, if `text` is a number with at most a currency and a unit.

    A percentage keeps its sign, since 50% is neither 50 nor, to every reader, 0.5.
    """
    text = _without_lead_in(text).casefold()
    match = forms.AMOUNT.fullmatch(text) if len(text) <= forms.LONGEST_AMOUNT else None
    if (
        not match
        or forms.CHANGES_VALUE.search(match["unit"])
        or (match["sign"] and match["late_sign"])
    ):
        return None
    if match["grouped"]:
        value = Fraction(match["grouped"].replace(",", ""))
    else:
        value = Fraction(match["plain"] or match["comma"].replace(",", "."))
    if "-" in (match["sign"], match["late_sign"]):
        value = -value
    return f"{value}%" if match["percent"] else str(value)


def _unit_of(amount: str) -> str:
    """The words after the number, with no plural s. Empty if there are none."""
    match = forms.AMOUNT.fullmatch(_without_lead_in(amount).casefold())
    return match["unit"].removesuffix("s") if match else ""


class SameText(TextMetric):
    reads_label = True

    def one_line(self, lines: list[str]) -> str | None:
        return super().one_line(lines) or ("".join(lines) if as_object("".join(lines)) else None)

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        answer, right = _text_or_object(line), self.right_answers(labels)
        if answer in right:
            return answer
        # A form that a right answer has is readable, or else only wrong answers would fail.
        if not is_extracted and _says_more(line, labels, right):
            return None
        return answer if _has_word(answer) or not all(map(_has_word, right)) else None

    def right_answers(self, labels: Sequence[str]) -> list[str]:
        return list(map(_text_or_object, labels))


class SameNumber(SameText):
    """An item whose labels are no numbers is matched as text."""

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        numbers, answer = _numbers(labels), as_number(line)
        if answer and not labels:
            return answer
        if not numbers:
            return super().answer(line, labels, is_extracted)
        # 50% could be meant as 50 or as 0.5.
        if not answer or all(answer.endswith("%") != number.endswith("%") for number in numbers):
            return None
        # 2 hours isn't 2 minutes, and 120 minutes may be.
        units = {_unit_of(label) for label in labels if as_number(label)}
        return None if _unit_of(line) and not units & {"", _unit_of(line)} else answer

    def right_answers(self, labels: Sequence[str]) -> list[str]:
        return _numbers(labels) or super().right_answers(labels)


class SameSet(SameText):
    """The reply must give all of the label's parts and no others, in any order."""

    def one_line(self, lines: list[str]) -> str | None:
        entries = [forms.BULLET.match(line) for line in lines]
        if all(entries):
            # A lone entry may be all that `extract` left of a list.
            return ", ".join(entry[1] for entry in entries if entry) if lines[1:] else None
        return super().one_line(lines)

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        right, answers = [part for label in labels for part in _parts(label)], set()
        for part in _parts(line):
            if (answer := super().answer(part, right, is_extracted)) is None:
                return None
            answers.add(answer)
        return "; ".join(sorted(answers)) or None

    def right_answers(self, labels: Sequence[str]) -> list[str]:
        return ["; ".join(sorted(set(map(as_text, _parts(label))))) for label in labels]


class ContainsLabel(TextMetric):
    """A reply is right if a label stands in it. All wrong replies count as the same answer."""

    needs_label = reads_label = True
    voter = "f1"

    def one_line(self, lines: list[str]) -> str | None:
        return " ".join(lines)

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        reply = _squad_form(line)
        # A label such as "A" or "?" has no such form, and must stand as a word of its own.
        is_right = any(
            form in reply if (form := _squad_form(label)) else label.strip() in line.split()
            for label in labels
        )
        return "right" if is_right else "wrong"

    def right_answers(self, labels: Sequence[str]) -> list[str]:
        return ["right"]


class TokenF1(TextMetric):
    """SQuAD's F1 over words, against the best label."""

    gives_partial_credit = has_distances = True

    def one_line(self, lines: list[str]) -> str | None:
        return "\n".join(lines)

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str:
        # An answer such as "A" has no such form.
        return _squad_form(line) or line.strip().lower()

    def credit(self, answer: str, labels: Sequence[str]) -> float:
        return max(_f1(answer, self.answer(label, (), True)) for label in labels)

    def distance(self, answer: str, other: str) -> float:
        return 1 - _f1(answer, other)


def _f1(first: str, second: str) -> float:
    ours, theirs = Counter(first.split()), Counter(second.split())
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


class WholeReply(ToolCall):
    """With no label, two replies are compared by their tool calls, or else by their words."""

    has_distances = True

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        calls = super().answer(line, labels, is_extracted) or "[]"
        if calls != "[]" and (has_call_mark(line) or super().entries(calls)):
            return calls
        return json.dumps(TokenF1().answer(line, labels, is_extracted))

    def value(self, answer: str, line: str) -> Any:
        return super().value(answer, line) if answer.startswith("[") else line.strip()

    def entries(self, answer: str) -> list[int]:
        return super().entries(answer) if answer.startswith("[") else []

    def distance(self, answer: str, other: str) -> float:
        first, second = json.loads(answer), json.loads(other)
        are_texts = isinstance(first, str) and isinstance(second, str)
        # The same words in another order are another answer, as in a ranking.
        return (1 - _f1(first, second) if are_texts else 0) or float(answer != other)


class SameFields(TextMetric):
    """The share of the label's fields that the reply's JSON object has right."""

    gives_partial_credit = True

    def one_line(self, lines: list[str]) -> str | None:
        return " ".join(lines)

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        objects = set(map(one_spelling, json_objects(line, typed=True)[0]))
        return objects.pop() if len(objects) == 1 else as_object(line)

    def credit(self, answer: str, labels: Sequence[str]) -> float:
        fields = self.fields(answer, labels)
        return sum(fields.values()) / len(fields) if fields else float(answer == "{}")

    def value(self, answer: str, line: str) -> Any:
        return json.loads(answer)

    def fields(self, answer: str, labels: Sequence[str]) -> dict[str, bool]:
        given, marks = json.loads(answer), []
        for label in labels:
            if not (spelt := as_object(label)):
                raise InputError(f"generation.match is json, but {brief(label)} is no JSON object")
            marks.append(
                {
                    name: name in given and one_spelling(given[name]) == one_spelling(value)
                    for name, value in json.loads(spelt).items()
                }
            )
        return max(marks, key=lambda fields: sum(fields.values()) / (len(fields) or 1), default={})


class SameMath(SameText):
    """An answer that is equivalent to a label counts as that label. Words are matched as text."""

    def check(self) -> None:
        formulas.check_installed()

    def one_line(self, lines: list[str]) -> str | None:
        boxed = {match[2].strip() for match in forms.BOXED.finditer(" ".join(lines))}
        return super().one_line(list(boxed) or lines)

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        formula, right = _formula(line), self.right_answers(labels)
        if formula in right:
            return formula
        if all(map(_is_words, right or [formula])):
            words = super().answer(line, labels, is_extracted)
            return next((x for x in right if as_text(x) == words), words)
        if forms.PROSE.search(forms.TEX_WORDS.sub(" 0 ", formula)):
            return None
        return formulas.equivalent(formula, tuple(right))

    def right_answers(self, labels: Sequence[str]) -> list[str]:
        return list(map(_formula, labels))

    def credit_of_label(self, label: str, labels: Sequence[str]) -> float:
        """Labels are compared as they are spelt, so that planning needs no algebra."""
        return float(_formula(label) in self.right_answers(labels))


def _formula(text: str) -> str:
    text = _without_lead_in(text)
    for typed, tex in forms.TYPED_MATH:
        text = typed.sub(tex, text)
    return text.strip()


def _is_words(text: str) -> bool:
    return bool(forms.WORDS_ALONE.fullmatch(text))


def _squad_form(text: str) -> str:
    """Lower the case, and remove punctuation, articles and repeated spaces, as SQuAD does."""
    words = text.lower().translate(str.maketrans("", "", string.punctuation))
    return " ".join(re.sub(r"\b(?:a|an|the)\b", " ", words).split())


def _parts(text: str) -> list[str]:
    parts = forms.BETWEEN_PARTS.split(_without_lead_in(text).strip("[]"))
    return [part.strip() for part in parts if part.strip()]


def _numbers(labels: Sequence[str]) -> list[str]:
    return list(filter(None, map(as_number, labels)))


def _has_word(text: str) -> bool:
    return any(map(str.isalnum, text))


def _text_or_object(text: str) -> str:
    return as_object(text) or as_text(text)


def _says_more(line: str, labels: Sequence[str], right: list[str]) -> bool:
    """Whether `line` is a sentence or a structure, which no label would equal even if right."""
    if forms.MORE_THAN_AN_ANSWER.search(_without_lead_in(line)):
        return not any(map(forms.MORE_THAN_AN_ANSWER.search, labels))
    words = as_text(line)
    return bool(forms.SENTENCE.search(words)) and any(f" {x} " in f" {words} " for x in right)


# By `generation.match`.
METRICS: dict[str, TextMetric] = {
    "text": SameText(),
    "number": SameNumber(),
    "set": SameSet(),
    "contains": ContainsLabel(),
    "f1": TokenF1(),
    "json": SameFields(),
    "math": SameMath(),
    "tool-call": ToolCall(),
    "ranking": Ranking(),
    "reply": WholeReply(),
}
