"""Format 1's reading and marking of replies. Never change what this module does."""

import re
import unicodedata
from fractions import Fraction

from shotorder.audit.judges import GradedCriterion
from shotorder.audit.log import digest
from shotorder.audit.rebuilt import Asked
from shotorder.store.formats import Answer
from shotorder.study.schema import StudyConfig

# A prompt is asked once, and twice more after one of these failures.
_MOST_ATTEMPTS, _REPAIRED = 3, ("empty", "cut-off", "unparseable")
_WORDS = {"met": "MET", "unmet": "UNMET", "not met": "UNMET"}
_WORDS |= dict.fromkeys(["cannot_assess", "cannot assess"], "CANNOT_ASSESS")


def _meaning(label: str) -> str | Fraction:
    """What labels are compared by: their number, or else their text without case."""
    text = unicodedata.normalize("NFKC", label).strip().casefold()
    if re.fullmatch(
        r"[+-]?(\d{1,30}(\.\d{0,30}|,\d\d?)?|\.\d{1,30})(e[+-]?\d\d?)?", text, re.ASCII
    ):
        return Fraction(text.replace(",", "."))
    return text


def _find(label: str, names: list[str]) -> int | None:
    """The position of `label` in `names`: as typed, or else by its meaning. None if absent."""
    if label in names:
        return names.index(label)
    return next((n for n, name in enumerate(names) if _meaning(name) == _meaning(label)), None)


def _plain_lines(text: str) -> list[str]:
    lines = text.translate(dict.fromkeys(map(ord, "*`#"))).split("\n")
    return [line.strip() for line in lines if line.strip()]


def _leading(text: str) -> tuple[str, str | None] | None:
    """The grade that `text` starts with and its "out of", if the rest changes nothing."""
    head = re.match("|".join([r"-?\d+(\.\d+)?", *_WORDS]), text)
    if not head:
        return None
    top = re.match(r"\s*(/|out of)\s*(-?\d+(\.\d+)?)", text[head.end() :])
    rest = text[head.end() + (top.end() if top else 0) :]
    prose = re.fullmatch(r"([.):]|\s[-\u2013\u2014])\s+(.+)", rest)
    hedges = prose and re.match(r"(or|to)\b|(or|to|un|not )?\s*(\d|met\b)", prose[2])
    if rest in ("", ".", ")", "!") or (prose and not hedges):
        return _WORDS.get(head[0], head[0]), top[2] if top else None
    return None


def _grade(line: str, graded: GradedCriterion) -> int | None:
    label, _, after = line.lower().partition(":")
    found = _leading(line.lower())
    if not found and re.fullmatch(r"[^\W\d]\D{0,39}", label):
        found = _leading(after.lstrip())
    scale = graded.criterion.scale
    if not found or (found[1] and (not scale or float(found[1]) != scale.max)):
        return None
    return _find(found[0], graded.answers)


def read_grade(
    text: str, name: str, together: dict[str, GradedCriterion], is_one_call: bool
) -> int | None:
    """The position of the grade that `text` gives the criterion `name`; None if unreadable."""
    lines = _plain_lines(text)
    if not is_one_call:
        return _grade(lines[0], together[name]) if lines else None
    found = {}
    for each, graded in together.items():
        lead = "".join(_plain_lines(each)).lower() + ":"
        bare = [line.lower().removeprefix("- ") for line in lines]
        own = [line[len(lead) :].lstrip() for line in bare if line.startswith(lead)]
        if len(own) != 1 or (grade := _grade(own[0], graded)) is None:
            return None
        found[each] = grade
    return found[name]


def read_answer(text: str) -> str:
    """The first line of `text`, without case, punctuation or articles."""
    line, kept = unicodedata.normalize("NFKC", text).casefold().strip().split("\n")[0], ""
    for character, following in zip(line, line[1:] + " ", strict=False):
        is_mark = unicodedata.category(character)[0] == "P" and character != "#"
        if not is_mark or (following.isdigit() and character in "-./:"):
            kept += character
    telling = [word for word in kept.split() if word not in ("a", "an", "the")]
    return " ".join(telling or kept.split())


class ReplyReader:
    """Turns the replies to one prompt into an answer, and marks it."""

    def __init__(self, study: StudyConfig, criteria: dict[str, GradedCriterion]) -> None:
        self._study, self._criteria = study, criteria
        self._is_one_call = study.judge is not None and study.judge.calls == "all-in-one"

    def read(self, replies: list[tuple[str | None, str]], asked: Asked) -> Answer:
        """The unmarked answer, from each attempt's failure and text. It hashes those it used."""
        found, name = Answer(), asked.criterion
        for failure, text in replies[:_MOST_ATTEMPTS]:
            found.reply_sha256.append(digest(f"{failure or ''}\n{text}"))
            found.failure = failure or (None if text.strip() else "empty")
            if not found.failure:
                if name:
                    found.prediction = read_grade(text, name, self._criteria, self._is_one_call)
                elif answer := read_answer(text):
                    found.answer_sha256 = digest(answer)
                if found.prediction is None and found.answer_sha256 is None:
                    found.failure = "unparseable"
            if found.failure not in _REPAIRED:
                return found
        if len(replies) < _MOST_ATTEMPTS:
            found.failure = "skipped"
        return found

    def mark(self, found: Answer, asked: Asked) -> Answer:
        """The whole answer that follows from the failure, choice or answer hash in `found`."""
        choices, gold, values = asked.choices, asked.gold, asked.values
        whole = Answer(reply_sha256=found.reply_sha256[:_MOST_ATTEMPTS])
        if found.failure:
            whole.failure = found.failure
        elif values and found.prediction in range(len(values)):
            whole.prediction, whole.score = found.prediction, values[found.prediction or 0]
            whole.correct = None if gold is None else gold == found.prediction
        elif not values and found.answer_sha256:
            accepted = choices if self._study.is_free_text else [choices[gold or 0]]
            whole.answer_sha256 = found.answer_sha256
            whole.correct = found.answer_sha256 in [digest(read_answer(x)) for x in accepted]
        else:
            whole.failure = "unparseable"
        return whole
