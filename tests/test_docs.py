"""The docs name only what exists."""

import pkgutil
import re
import tomllib

import pytest
from helpers import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "examples" / "README.md"]


def test_every_name_in_the_source_map_exists():
    names = re.findall(r"`(\w+(?:\.\w+){2,})`", (ROOT / "SOURCE_MAP.md").read_text())
    assert len(names) > 40 and all(map(pkgutil.resolve_name, names))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in (x.partition("#") for x in re.findall(r"\]\((.+?)\)", page.read_text())):
        if path.startswith("https:"):
            continue
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.+)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_the_architecture_has_the_layers_that_are_enforced():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layers = project["tool"]["importlinter"]["contracts"][0]["layers"]
    assert " -> ".join(layers) in " ".join((ROOT / "docs" / "architecture.md").read_text().split())


def test_the_architecture_names_only_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text())
    missing = [x for x in paths if not ((ROOT / "shotorder" / x).exists() or (ROOT / x).exists())]
    assert len(paths) > 40 and not missing
