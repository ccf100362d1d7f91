"""Which of several fixed answers, such as classes or grades, a reply gives."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction

from shotorder.score import forms
from shotorder.score.extraction import lines_of
from shotorder.score.metrics import as_text, undecorated


@dataclass(frozen=True)
class _Statement:
    position: int
    is_labelled: bool
    # What follows the answer on its line.
    prose: str


class Picker:
    """`spellings` maps each way to say an answer to its position. `top` ends a scale."""

    def __init__(
        self, spellings: Mapping[str, int], labels: Collection[str] = (), top: float | None = None
    ) -> None:
        self._exact, self._top = spellings, top
        self._labels = {as_text(label) for label in labels}
        self._loose: dict[str, int | None] = {}
        for spelling, position in spellings.items():
            if self._loose.setdefault(_key(spelling), position) != position:
                self._loose[_key(spelling)] = None
        # A single letter counts in its own case only, or every article would be the answer A.
        words = sorted(filter(None, map(undecorated, spellings)), key=len, reverse=True)
        named = [f"(?i:{re.escape(word)})" if len(word) > 1 else re.escape(word) for word in words]
        either = "|".join([forms.NUMBER.pattern, *named])
        self._mention = re.compile(rf"(?<![\w.])(?:{either})(?!\w|\.\d)")

    def in_reply(self, reply: str) -> int | None:
        """The answer that opens a reply, unless it could be a list's number or is taken back."""
        first, *later = lines_of(reply) or [""]
        statement = self._statement(first, needs_known_label=True)
        if not statement:
            return None
        if (
            _opens_a_list(first, statement, later)
            and self._named(statement.prose) != statement.position
        ):
            return None
        rest = [statement.prose, *(_unlisted(_plain(line)) for line in later)]
        if any(self._gives_another(line, statement.position) for line in rest):
            return None
        return statement.position

    def in_extract(self, text: str, reply: str) -> int | None:
        """The answer in the `text` that was extracted from `reply`, under any label."""
        statement = self._statement(text.strip(), needs_known_label=False)
        if not statement or self._gives_another(statement.prose, statement.position):
            return None
        others = [line for line in lines_of(reply) if text.strip() not in line]
        if _opens_a_list(text.strip(), statement, others):
            return (
                statement.position if self._named(statement.prose) == statement.position else None
            )
        if text.strip() in lines_of(reply) and self._is_aside(text.strip(), statement):
            stated = [self._statement(line, needs_known_label=True) for line in others]
            if any(x and x.is_labelled and x.position != statement.position for x in stated):
                return None
        return statement.position

    def _is_aside(self, line: str, statement: _Statement) -> bool:
        """Whether a whole line could be about something else, as `Confidence: 5` or a list is."""
        if statement.is_labelled:
            return not self._statement(line, needs_known_label=True)
        return bool(forms.LIST_NUMBER.match(_plain(line)))

    def _named(self, text: str) -> int | None:
        """The answer that `text` is, with nothing else."""
        if text in self._exact:
            return self._exact[text]
        bare = undecorated(text)
        if bare in self._exact:
            return self._exact[bare]
        if _key(bare) in self._loose:
            return self._loose[_key(bare)]
        if share := forms.OUT_OF.fullmatch(bare):
            return self._loose.get(_key(share[1])) if float(share[2]) == self._top else None
        return self._loose.get(_key(bare.strip(forms.BRACKETS)))

    def _statement(self, line: str, *, needs_known_label: bool) -> _Statement | None:
        """A line of the form `label: answer. prose`, with or without the label and the prose."""
        if (position := self._named(line)) is not None:
            return _Statement(position, False, "")
        line = _plain(line)
        readings = [(line, False)]
        if labelled := forms.LABELLED.fullmatch(line):
            label = as_text(labelled[1])
            if (
                not needs_known_label
                or label in self._labels
                or forms.ANSWER_LABEL.fullmatch(label)
            ):
                readings.append((labelled[2], True))
        for text, is_labelled in readings:
            if forms.DENIED.fullmatch(text) and self._named(text) is None:
                continue
            breaks = list(forms.BREAK.finditer(text))[: forms.MOST_BREAKS]
            parts = [(text, ""), *((text[: x.start()], text[x.end() :]) for x in breaks)]
            for head, prose in parts:
                position = self._named(head)
                if position is not None and not forms.HEDGE.match(prose):
                    return _Statement(position, is_labelled, prose)
        return None

    def _gives_another(self, line: str, position: int) -> bool:
        stated = self._statement(line, needs_known_label=False)
        if stated and stated.position != position:
            return True
        return self._leaves_the_scale(line) or any(
            self._named(mention[0]) not in (None, position) and _is_given(mention)
            for mention in self._mention.finditer(line)
        )

    def _leaves_the_scale(self, line: str) -> bool:
        """Whether it gives a grade that the scale lacks, or names another scale."""
        if self._top is None:
            return False
        if (scale := forms.OPENS_WITH_SCALE.match(line)) and float(scale[1]) != self._top:
            return True
        return any(
            self._named(number[0]) is None and forms.NAMES_IT.search(_before(number))
            for number in forms.NUMBER.finditer(line)
        )


def _key(text: str) -> str:
    text = as_text(text).replace("_", " ")
    return str(Fraction(text)) if forms.NUMBER.fullmatch(text) else text


def _plain(line: str) -> str:
    return undecorated(line.lstrip("#"))


def _unlisted(line: str) -> str:
    number = forms.LIST_NUMBER.match(line)
    return line[number.end() :] if number else line


def _before(mention: re.Match[str]) -> str:
    return mention.string[max(0, mention.start() - forms.CONTEXT) : mention.start()]


def _is_given(mention: re.Match[str]) -> bool:
    """Whether running text gives this answer, and doesn't just use its word or count with it."""
    before = _before(mention)
    after = mention.string[mention.end() : mention.end() + forms.CONTEXT]
    if forms.NAMES_IT.search(before) or forms.SCALES_IT.match(after) or forms.PICKS_IT.match(after):
        return True
    if forms.NUMBER.fullmatch(mention[0]):
        return not (forms.NUMBERS_A_THING.search(before) or forms.COUNTS_THINGS.match(after))
    return bool(forms.SETS_IT_OFF.search(before)) and not forms.WORD_FOLLOWS.match(after)


def _opens_a_list(line: str, statement: _Statement, others: list[str]) -> bool:
    """Whether the number that `line` starts with could be that of a list's entry or a heading."""
    bare = _plain(line)
    if statement.is_labelled or not forms.LIST_NUMBER.match(bare):
        return False
    if line.startswith("#") or forms.NEXT_LIST_NUMBER.search(statement.prose):
        return True
    if any(forms.LIST_NUMBER.match(_plain(other)) for other in others):
        return True
    is_title = ":" in statement.prose or " " not in statement.prose or "**" in line
    is_title = is_title or (bool(others) and not line.endswith((".", "!")))
    return is_title and bare.lstrip("(").startswith(("1.", "1)"))
