"""The docs' commands, on files that promptfoo and Inspect AI wrote. Their README has the grades."""

import re
import shlex

import numpy as np
import pytest
from helpers import ROOT, shotorder

from shotorder.run import check

FILES = ROOT / "tests" / "cases" / "harnesses"
PAGE = (ROOT / "docs" / "score-files.md").read_text().replace("\\\n", "")
COMMANDS = dict(re.findall(r"^shotorder check (\S+) (.+)", PAGE, re.MULTILINE))
FAILED = [np.nan, np.nan]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Run a file's recipe, and give the scores that the check was handed."""

    def followed(name):
        handed, with_majorities = [], check.with_majorities

        def watched(parts, settings):
            handed.extend(parts)
            return with_majorities(parts, settings)

        monkeypatch.setattr(check, "with_majorities", watched)
        # Six items are too few to pass.
        flags = [*shlex.split(COMMANDS[name]), "--out", tmp_path]
        shotorder("check", FILES / f"{name}.gz", *flags, code=1)
        return handed[0], np.argsort(handed[0].items)

    return followed


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("results.json", [[1, 2, 3, 4, 1, 2], [1, 3, 3, 4, *FAILED]]),
        ("rubric.json", [[0, 0.5, 0.5, 0.75, *FAILED]]),
        ("samples.csv", [[0, 0.5, 0.5, 1, *FAILED], [0, 0, 0.5, 1, 0, 0]]),
        ("log.json", [[0, 0.5, 0.5, 1, *FAILED]]),
    ],
)
def test_a_recipe_gives_the_grades_that_the_server_gave(follow, name, expected):
    scores, by_id = follow(name)
    np.testing.assert_array_equal(scores.grades[:, by_id], np.stack([expected] * 2, -1))


def test_promptfoos_variables_carry_peoples_scores(follow):
    scores, by_id = follow("results.json")
    assert scores.gold[by_id].tolist() == [1.333, 2, 3.667, 4.667, 1, 2.5]


@pytest.mark.parametrize(
    ("columns", "code", "expected"),
    [
        ("score=scores.model_graded_qa.value", 2, "--columns test_item_id=NAME"),
        ("test_item_id=id,score=scores.model_graded.value", 2, "mean 'scores.model_graded_qa'?"),
        ("test_item_id=id,repeat=epoch,score=scores.model_graded_qa", 1, "fields ['value', "),
        ("test_item_id=metadata,score=epoch", 2, "test_item_id holds the fields ['human']"),
        ("test_item_id=id,repeat=epoch,score=epoch,grader_error=eror", 1, "No row has 'eror'"),
    ],
)
def test_a_wrong_field_is_explained(tmp_path, columns, code, expected):
    flags = "--columns", columns, "--out", tmp_path
    shown = shotorder("check", FILES / "log.json.gz", *flags, code=code).output
    assert expected in " ".join(shown.split())
