"""A caution says what a reader of a run's results should know about its study or its data."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt

# A plan stores only a caution's kind and its counts, so these sentences may change.
_SENTENCES = {
    "comment-as-row": "Line 1 of {subject} is read as a row. If it is a comment, remove it.",
    "rows-above-header": (
        "In {subject}, the lines above the header aren't read, and {count} of them could be rows. "
        "If they are, move them below it."
    ),
    "mixed-quoting": (
        "In {subject}, quotation marks were removed as quoting in {count} rows, but another row "
        "has one as text. If they are all text, set data.quotes: false."
    ),
    "skipped-rows": "data.skip_unusable left out {count} of {of} rows.",
    "padded-cells": (
        "In {subject!r}, {count} of {of} cells begin with a space, which stays in the prompt. If "
        "it only follows the separator, remove it from the file."
    ),
    "empty-cells": "In {subject!r}, {count} of {of} cells are empty, so the prompt shows nothing.",
    "missing-as-text": (
        "In {subject!r}, {count} of {of} cells have a text such as NA or null, which is kept as "
        "that text. If they are missing, remove those rows."
    ),
    "list-as-text": (
        "In {subject!r}, {count} of {of} cells spell a list, which the template takes as one "
        "text. For its entries, write `column | listed`."
    ),
    "label-as-list": (
        "{count} of {of} labels are read as lists of accepted answers. If the brackets belong to "
        'the answer, set data.label: "{{{{[column]}}}}".'
    ),
    "label-kept-whole": (
        "{count} of {of} labels look like lists, but each is one answer with its brackets. Write "
        'several accepted answers as ["1", "2"].'
    ),
    "label-no-number": "{count} of {of} labels are no numbers, so they are matched as text.",
    "unweighted-tasks": (
        "lm-eval gives each task of {subject} the same weight. Here each item has the same "
        "weight, so the two accuracies can differ."
    ),
    "grouped-items": (
        "The {of} items form only {count} groups, by equal text or by data.group. Tests and "
        "intervals count each group as one unit."
    ),
    "unlabelled": (
        "{count} of {of} items have no label. They count in the flips, but not in any accuracy."
    ),
    "repeated-choice": "{count} of {of} items list a choice twice.",
    "repeated-example": (
        "{count} of {of} items have an example that repeats the item or another example. It is "
        "left out, so they may have fewer shots."
    ),
    "unmoved-options": (
        '{count} of {of} items have an option such as "None of the above". Their options keep '
        "their order. They count in each condition's accuracy, but not in the effect of option "
        "order."
    ),
    "short-lists": (
        "{count} of {of} items have fewer than two entries in {subject!r}. They have no other "
        "order. They count in each condition's accuracy, but not in the effect of that list."
    ),
    "moved-to-end": (
        "{count} of {of} items have too few entries in {subject!r} for some position of `move`. "
        "There the moved entry stands last."
    ),
    "listed-label-words": (
        "The prompt's own text lists the words of vary.choices.{subject} at every level, which "
        "favours that level."
    ),
    "unreadable-examples": (
        "The replies of {count} of {of} examples couldn't be read if the model gave them. Check "
        "`extract` against prompt.reply."
    ),
}


def _known(kind: str) -> str:
    if kind not in _SENTENCES:
        raise ValueError("this is no kind of caution")
    return kind


class Caution(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Annotated[str, AfterValidator(_known)]
    count: PositiveInt = 1
    # How many were looked at.
    of: PositiveInt = 1
    # A column, a file or a level.
    subject: str | None = None
    # It can quote the data, so it is shown during planning and never stored.
    example: str = Field(default="", exclude=True)

    @property
    def sentence(self) -> str:
        counts = {"count": f"{self.count:,}", "of": f"{self.of:,}"}
        return _SENTENCES[self.kind].format(subject=self.subject, **counts)

    @property
    def with_example(self) -> str:
        return f"{self.sentence} For example: {self.example}." if self.example else self.sentence
