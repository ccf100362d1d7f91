"""How format 1 reads and marks a written reply."""

import re
import unicodedata

from shotorder.data.labels import match
from shotorder.data.resources import Resources
from shotorder.data.rows import Item
from shotorder.hashing import sha256_text
from shotorder.prompts.rubric import Choices, Rubric
from shotorder.store.formats import Answer
from shotorder.study import wording

_NUMBER = r"-?\d+(?:\.\d+)?"
_GRADE = re.compile(
    rf"(?:[^\W\d][^\d:]{{0,39}}:\s*)??(?P<grade>{_NUMBER}|(?:un|not )?met|cannot[_ ]assess)"
    rf"(?:\s*(?:/|out of)\s*(?P<top>{_NUMBER}))?"
    # Prose may follow, but only after a break, and not another grade.
    r"(?:[.)!]?|(?:[.):]|\s[-\u2013\u2014])\s+(?!(?:or|to|un|not )?\s*(?:met\b|\d)|or\b|to\b).+)",
    re.IGNORECASE,
)
_ARTICLES = {"a", "an", "the"}


def _lines(reply: str) -> list[str]:
    """Without the marks that Markdown adds."""
    bare = (re.sub("[*`#]", "", line).strip() for line in reply.split("\n"))
    return list(filter(None, bare))


def _grade(line: str, choices: Choices) -> int | None:
    found, scale = _GRADE.fullmatch(line), choices.criterion.scale
    if not found or (found["top"] and not (scale and float(found["top"]) == scale.max)):
        return None
    spelt = re.sub("^NOT ", "UN", found["grade"].upper()).replace(" ", "_")
    return match(spelt, choices.answers)


def grade_in(reply: str, rubric: Rubric, criterion: str) -> int | None:
    """Where one reply grades all criteria, it must grade each exactly once."""
    lines = _lines(reply)
    if not rubric.is_one_call:
        return _grade(lines[0], rubric.criteria[criterion]) if lines else None
    grades = {}
    for name, choices in rubric.criteria.items():
        lead = re.compile(rf"(?:- )?{re.escape(''.join(_lines(name)))}:\s*(.*)", re.IGNORECASE)
        own = [found[1] for found in map(lead.fullmatch, lines) if found]
        grades[name] = _grade(own[0], choices) if len(own) == 1 else None
    return None if None in grades.values() else grades[criterion]


def normalised_answer(text: str) -> str:
    """The first line without case, punctuation and articles. Numbers keep their sign and point."""
    line = unicodedata.normalize("NFKC", text).casefold().strip().partition("\n")[0]
    kept = [
        character
        for n, character in enumerate(line)
        if not unicodedata.category(character).startswith("P")
        or character == "#"
        or (character in "-./:" and line[n + 1 : n + 2].isdigit())
    ]
    words = "".join(kept).split()
    return " ".join([word for word in words if word not in _ARTICLES] or words)


class ReplyReader:
    def __init__(self, resources: Resources, rubric: Rubric | None) -> None:
        self._rubric = rubric

    def read(self, reply: str, item: Item, criterion: str | None) -> Answer:
        """The answer in a finished reply, marked against the item's label."""
        rubric = self._rubric
        if not reply.strip():
            return Answer(failure="empty")
        if rubric and criterion:
            grade = grade_in(reply, rubric, criterion)
            if grade is None:
                return Answer(failure="unparseable")
            is_right = None if item.gold is None else grade == item.gold
            value = rubric.criteria[criterion].values[grade]
            return Answer(prediction=grade, score=value, correct=is_right)
        answer = normalised_answer(reply)
        if not answer:
            return Answer(failure="unparseable")
        is_right = answer in map(normalised_answer, item.accepted)
        return Answer(answer_sha256=sha256_text(answer), correct=is_right)

    def repair_prompt(self, failure: str, criterion: str | None) -> str | None:
        """What to say after a reply that failed in this way, or None if asking again is no use."""
        rubric = self._rubric
        if failure not in ("empty", "cut-off", "unparseable"):
            return None
        if not rubric:
            return "Reply again, with the answer alone on one short line."
        if rubric.is_one_call:
            return f"That reply can't be read. {wording.ALL_GRADES}"
        answers = ", ".join(rubric.criteria[criterion or ""].answers)
        return (
            "That reply can't be read. "
            f"Reply with exactly one of these, and nothing else: {answers}"
        )
