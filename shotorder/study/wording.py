"""The fixed words in a judge's prompts. A plan hashes its prompts, so these can never change."""

from dataclasses import dataclass

VERDICTS = ("MET", "UNMET", "CANNOT_ASSESS")
NOT_APPLICABLE = "Not applicable"
# Other ways in which data spells the three verdicts.
SPELLINGS = (
    ("met", "true", "yes", "1"),
    ("unmet", "not met", "false", "no", "0"),
    ("cannot_assess", "cannot assess", "not applicable"),
)
# An answer with one of these words favours neither response of a pair.
TIES = frozenset({"tie", "tied", "draw", "equal", "equally", "same", "both", "neither"})

CRITERION = "Criterion ({name}): {requirement}"
PER_ITEM_REQUIREMENT = "The submission meets the requirement that is shown with it."
CHOOSE = "Grade it with one of: {answers}"
CHOOSE_OPTION = "Grade it with the number of one option:"
OPTION = "{number}) {label}"
ONE_GRADE = "Reply with the grade alone on the first line. Then give your reason in one sentence."
ALL_GRADES = (
    "Reply with a line for each criterion: its name, a colon and the grade. "
    "After each, give your reason on a line of its own."
)


@dataclass(frozen=True)
class RubricWording:
    # What closes the rubric of one criterion, and that of all criteria in one call.
    one_grade: str | None
    all_grades: str | None
    # What ends each grade, where one grade starts another.
    ending: str


# By likelihood, 10 could never beat 1, which is its start. A full stop ends both.
FOR_LIKELIHOODS = RubricWording(None, None, ".")
FOR_REPLIES = RubricWording(ONE_GRADE, ALL_GRADES, "")
