"""Follow the README, the tutorial and each guide as a reader would, command by command."""

import glob
import json
import re
import shlex
import shutil

import pytest
import yaml
from helpers import ROOT, SMOL, read_json, save_model, shotorder, tiny_model, write_lines
from mock_endpoint import completion

from shotorder.study.load import BUNDLED, parse_study

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", DOCS / "tutorial.md", *sorted(DOCS.glob("guides/*.md"))]
BLOCK = re.compile(r"(?s)(?:Save this as\s`([^`]+)`:\n\n)?```(\w+)\n(.+?)```")
TOOLS = ["track_order", "refund_order", "change_address"]


def follow(page, names):
    """Save each named file and run each command. Return what the commands printed."""
    printed = []
    for file, kind, text in BLOCK.findall(page.read_text()):
        for name, replacement in names.items():
            text = re.sub(rf"\b{re.escape(name)}\b", str(replacement), text)
        if file:
            with open(file, "w") as saved:
                saved.write(text)
        for line in text.splitlines() if kind == "sh" else ():
            command, *words = shlex.split(line, comments=True)
            if command == "shotorder":
                words = [x for word in words for x in sorted(glob.glob(word)) or [word]]
                printed.append(shotorder(*words).stdout)
    return printed


def assert_quotes(page, printed):
    """Every line of a quoted output was really printed."""
    lines = {line.strip() for line in "\n".join(printed).splitlines()}
    quotes = [x for file, kind, x in BLOCK.findall(page.read_text()) if kind == "text" and not file]
    assert quotes
    assert [x for quote in quotes for x in quote.splitlines() if x.strip() not in lines] == []


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_files(tmp_path, endpoint):
    """The files that the guides expect a reader to have, and a model that answers from them."""
    rows = []
    for n in range(70):
        documents = [{"text": f"Box {n} has no {x}."} for x in ("hat", "cup", "pen", "key")]
        documents.insert(n % 5, {"text": f"Box {n} holds gem{n}."})
        rows.append({"question": f"What is in box {n}?", "answers": [f"gem{n}"]})
        rows[-1] |= {"documents": documents, "gold_index": n % 5}
    write_lines(tmp_path / "questions.jsonl", rows)
    logged = (
        "".join(f"<doc>{x['text']}</doc>\n" for x in row["documents"]) + row["question"]
        for row in rows[:12]
    )
    requests = [{"messages": [{"role": "user", "content": text}]} for text in logged]
    write_lines(tmp_path / "requests.jsonl", requests)
    tools = [{"name": x, "parameters": {"type": "object", "properties": {}}} for x in TOOLS]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    lines = [f"Please do job {n}.,{TOOLS[n % 3]}\n" for n in range(12)]
    (tmp_path / "requests.csv").write_text("".join(["request,right_tool\n", *lines]))
    lines = [f"Where is parcel {n}?\n" for n in range(12)]
    (tmp_path / "inputs.csv").write_text("".join(["ticket\n", *lines]))
    (tmp_path / "their-data").mkdir()
    for file in BUNDLED.glob("tickets-*.csv"):
        shutil.copy(file, tmp_path / "their-data")
    graded = (BUNDLED / "replies.csv").read_text()

    def answer(messages):
        text = messages[-1]["content"]
        if job := re.search(r"job (\d+)", text):
            call = {"function": {"name": TOOLS[int(job[1]) % 3], "arguments": "{}"}}
            return completion(None, "tool_calls", model="my-model", tool_calls=[call])
        if reply := re.search("Reply: (.+)", text):
            return re.search(rf'{re.escape(reply[1].strip())}"?,(\d),', graded)[1]
        return [*re.findall(r"gem\d+", text), "shipping"][0]

    endpoint.answer = answer
    return {"URL": endpoint.address}


@pytest.mark.figures
@pytest.mark.slow
@pytest.mark.parametrize("name", ["documents", "tools", "existing-prompt", "judge", "ci"])
def test_a_guide_to_a_hosted_model(name, own_files, tmp_path):
    page = DOCS / "guides" / f"{name}.md"
    printed = follow(page, own_files)
    assert len(printed) == len(re.findall("^shotorder ", page.read_text(), re.MULTILINE))
    for path in re.findall(r"`((?:curve|run-private)/\S+)`", page.read_text()):
        assert (tmp_path / path).is_file()
    if name in ("documents", "tools"):
        conditions = read_json(next(tmp_path.glob("*/summary.json")))["conditions"]
        assert {counts["accuracy"] for counts in conditions.values()} == {1}


@pytest.mark.slow
def test_the_guide_to_examples(model_folder, tmp_path):
    follow(DOCS / "guides" / "examples.md", {SMOL: model_folder})
    assert len(read_json(tmp_path / "run" / "plan.json")["conditions"]) == 3 * 6 + 1
    assert (tmp_path / "prompt" / "prompt.json").is_file()


@pytest.mark.figures
@pytest.mark.slow
def test_the_guide_to_a_paper(model_folder, tmp_path):
    page, other = DOCS / "guides" / "paper.md", save_model(tmp_path / "other", tiny_model(seed=1))
    follow(page, {SMOL: model_folder, "distilbert/distilgpt2": other})
    exported = tmp_path / "results" / "export"
    for name in re.findall(r"`(\w+\.(?:tex|pdf|csv))`", page.read_text()):
        assert (exported / name).is_file()

    def measures(text):
        return re.findall(r"(?m)^\| [\w ]+\| ([^|]+?) +\| +\W?\d", text)

    table = (exported / "comparison.md").read_text()
    assert measures(table) == measures(page.read_text()) != []
    assert table == (tmp_path / "table" / "export" / "comparison.md").read_text()


@pytest.mark.slow
def test_the_guide_to_auditing(own_files, tmp_path):
    follow(DOCS / "guides" / "auditing.md", own_files)
    hashes = {
        read_json(tmp_path / x / "manifest.json")["plan_sha256"] for x in ("planned", "final")
    }
    assert len(hashes) == 1


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows():
    assert_quotes(DOCS / "tutorial.md", follow(DOCS / "tutorial.md", {}))


@pytest.mark.slow
def test_the_tour_prints_what_the_readme_shows(own_files, tmp_path):
    """`make run` has the commands of the guide to fixing, and then an audit."""
    page = DOCS / "guides" / "fixing.md"
    tour = re.findall(r"\$\(BIN\)/(shotorder .+)", (ROOT / "Makefile").read_text())
    tour = [line.replace("$(TOUR)-notes", "run").replace("$(TOUR)-", "") for line in tour]
    assert tour[:-1] == re.findall("^shotorder .+", page.read_text(), re.MULTILINE)
    printed = follow(page, {})
    shotorder(*tour[-1].split()[1:])
    assert_quotes(ROOT / "README.md", printed)
    gain = read_json(tmp_path / "run" / "confirm-1" / "analysis.json")["vote"]["gain"]
    assert gain["delta"] > 0 and gain["p"] < 0.05
    assert len(follow(ROOT / "README.md", own_files)) == 2


@pytest.mark.parametrize("page", [*PAGES, DOCS / "concepts.md"], ids=lambda page: page.name)
def test_each_part_of_a_study_is_valid(page):
    whole = {"model": "m", "data": {"pool": "a.csv", "items": "b.csv", "label": "y"}}
    whole["prompt"] = {
        "template": "{{documents}} {{response_a}} {{response_b}}",
        "choices": ["a", "b"],
    }
    for _, kind, text in BLOCK.findall(page.read_text()):
        if kind == "yaml" and "jobs" not in (keys := yaml.safe_load(text)):
            assert parse_study(whole | keys, page.name).model.id


def test_the_guides_stay_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < 8_500
