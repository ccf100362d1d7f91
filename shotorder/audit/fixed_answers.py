"""The audit's own reading of which class or grade a reply gives."""

import re
from collections.abc import Iterator
from fractions import Fraction

from shotorder.audit.reply_texts import plain, text_form, text_lines
from shotorder.study import reply_forms as forms


def _loose(text: str) -> str:
    words = text_form(text).replace("_", " ")
    return str(Fraction(words)) if forms.NUMBER.fullmatch(words) else words


def _unmarked(line: str) -> str:
    return plain(line.lstrip("#"))


class FixedAnswers:
    """`names` has each answer's position by its spellings, and `labels` may stand before one."""

    def __init__(self, names: dict[str, int], labels: list[str], top: float | None) -> None:
        self._names, self._labels, self._top = names, list(map(text_form, labels)), top
        self._alike: dict[str, set[int]] = {}
        for name, position in names.items():
            self._alike.setdefault(_loose(name), set()).add(position)
        words = sorted((plain(name) for name in names if plain(name)), key=lambda x: -len(x))
        pattern = forms.NUMBER.pattern
        for word in words:
            pattern += f"|{re.escape(word)}" if len(word) == 1 else f"|(?i:{re.escape(word)})"
        self._mentions = re.compile(rf"(?<![\w.])(?:{pattern})(?!\w|\.\d)")

    def opening(self, reply: str) -> int | None:
        """The answer on the first line, if nothing makes it doubtful."""
        lines = text_lines(reply)
        if not lines:
            return None
        checked = []
        for line in map(_unmarked, lines[1:]):
            number = forms.LIST_NUMBER.match(line)
            checked.append(line.removeprefix(number[0]) if number else line)
        return self._certain(lines[0], lines[1:], checked, any_label=False)

    def extracted(self, taken: str, reply: str) -> int | None:
        others = [line for line in text_lines(reply) if taken.strip() not in line]
        line = taken.strip()
        position = self._certain(line, others, [], any_label=True)
        if position is None or line not in text_lines(reply):
            return position
        # A whole line with a strange label or a list's number gives way to a labelled answer.
        has_label = next(self._readings(line, any_label=True))[2]
        is_known = any(self._readings(line, any_label=False))
        if not is_known if has_label else forms.LIST_NUMBER.match(_unmarked(line)):
            for other in others:
                given, _, is_labelled = next(self._readings(other, False), (position, "", False))
                if is_labelled and given != position:
                    return None
        return position

    def _certain(
        self, line: str, others: list[str], checked: list[str], any_label: bool
    ) -> int | None:
        """`others` could make a list with `line`, and none of `checked` may give another answer."""
        for position, prose, has_label in self._readings(line, any_label):
            is_listed = not has_label and _is_listed(line, prose, others)
            if is_listed and self._alone(prose) != position:
                return None
            given = {each for text in [prose, *checked] for each in self._given(text)}
            return position if given <= {position} else None
        return None

    def _alone(self, text: str) -> int | None:
        bare = plain(text)
        for spelling in (text, bare):
            if spelling in self._names:
                return self._names[spelling]
        key, share = _loose(bare), forms.OUT_OF.fullmatch(bare)
        if key not in self._alike:
            if share and float(share[2]) != self._top:
                return None
            key = _loose(share[1] if share else bare.strip(forms.BRACKETS))
        positions = self._alike.get(key, set())
        return min(positions) if len(positions) == 1 else None

    def _readings(self, line: str, any_label: bool) -> Iterator[tuple[int, str, bool]]:
        """Each answer that the line can be, with its prose and whether a label is before it."""
        if (position := self._alone(line)) is not None:
            yield position, "", False
        texts = [_unmarked(line)]
        if parts := forms.LABELLED.fullmatch(texts[0]):
            label = text_form(parts[1])
            if any_label or label in self._labels or forms.ANSWER_LABEL.fullmatch(label):
                texts.append(parts[2])
        for has_label, text in enumerate(texts):
            if self._alone(text) is None and forms.DENIED.fullmatch(text):
                continue
            spans = [each.span() for each in forms.BREAK.finditer(text)][: forms.MOST_BREAKS]
            for start, end in [(len(text), len(text)), *spans]:
                position = self._alone(text[:start])
                if position is not None and not forms.HEDGE.match(text[end:]):
                    yield position, text[end:], bool(has_label)

    def _given(self, line: str) -> Iterator[int | None]:
        """The answers that a line of prose gives. None is a grade that the scale doesn't have."""
        if self._top is not None:
            scale = forms.OPENS_WITH_SCALE.match(line)
            if scale and float(scale[1]) != self._top:
                yield None
            for number in forms.NUMBER.finditer(line):
                is_named = forms.NAMES_IT.search(line[: number.start()][-forms.CONTEXT :])
                if is_named and self._alone(number[0]) is None:
                    yield None
        for position, _, _ in self._readings(line, any_label=True):
            yield position
            break
        for mention in self._mentions.finditer(line):
            before = line[: mention.start()][-forms.CONTEXT :]
            after = line[mention.end() :][: forms.CONTEXT]
            if forms.NUMBER.fullmatch(mention[0]):
                is_count = forms.COUNTS_THINGS.match(after)
                stands_out = not is_count and not forms.NUMBERS_A_THING.search(before)
            else:
                is_in_prose = forms.WORD_FOLLOWS.match(after)
                stands_out = not is_in_prose and bool(forms.SETS_IT_OFF.search(before))
            stands_out = stands_out or bool(forms.PICKS_IT.match(after))
            is_given = stands_out or forms.NAMES_IT.search(before) or forms.SCALES_IT.match(after)
            if is_given and (named := self._alone(mention[0])) is not None:
                yield named


def _is_listed(line: str, prose: str, others: list[str]) -> bool:
    """Whether the line could be a heading, or an entry of a numbered list."""
    number = forms.LIST_NUMBER.match(_unmarked(line))
    if not number:
        return False
    goes_on = any(forms.LIST_NUMBER.match(_unmarked(each)) for each in others)
    if goes_on or line[0] == "#" or forms.NEXT_LIST_NUMBER.search(prose):
        return True
    is_sentence = " " in prose and ":" not in prose and "**" not in line
    is_sentence = is_sentence and (not others or line[-1] in ".!")
    return number[0].strip("(.) ") == "1" and not is_sentence
