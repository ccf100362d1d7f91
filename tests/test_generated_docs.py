"""The generated reference pages match the code, and describe every study key."""

import re
import runpy

import pytest
from helpers import ROOT

from shotorder.study.load import read_study

GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate.py"))


@pytest.mark.parametrize("name", ["study-keys.md", "commands.md"])
def test_the_page_is_up_to_date(name):
    written = (ROOT / "docs" / name).read_text(encoding="utf-8")
    assert written == GENERATOR["pages"]()[name], "run `python docs/generate.py`"


def test_every_key_has_a_description():
    keys = [key for top, inner in GENERATOR["study_keys"]().items() for key in (top, *inner)]
    assert {"judge.criteria[].scale.min", "prompt.lists.NAME.regex"} <= {key.name for key in keys}
    assert not [key.name for key in keys if not key.meaning], "put a docstring under each field"


def test_the_opening_study_is_valid(tmp_path):
    study = tmp_path / "study.yaml"
    study.write_text(re.search("```yaml\n(.+?)```", GENERATOR["KEYS_OPENING"], re.DOTALL)[1])
    assert read_study(study).has_examples
