"""Each kind of addition is a few lines, with no change in the audit, statistics or report."""

import ast
import re
from dataclasses import dataclass, replace
from itertools import islice, product

import pytest
from helpers import HOSTED, ROOT, prompts_of, read_json, read_lines, shotorder, tickets, write_lines

import shotorder as api
from shotorder.backends.interface import Backend, ModelRunner, RunnerInfo
from shotorder.data.files import Access
from shotorder.plan import factors
from shotorder.plan.factors import Factor, ItemListFactor
from shotorder.plan.schedule import Round, full_grid
from shotorder.plan.selection import SELECTORS
from shotorder.prompt.render import Renderer
from shotorder.prompt.style import PromptStyle
from shotorder.run import engines
from shotorder.run.opening import open_study
from shotorder.run.options import Observer, Options
from shotorder.run.run import answer_study
from shotorder.score.metrics import METRICS, TextMetric
from shotorder.store.formats import EngineInfo


class LastTokenRunner(ModelRunner):
    """Prefers the choice that ends in the lowest token id."""

    info = RunnerInfo(
        EngineInfo(requested="toy", used="toy", path="toy", attention="", device="", threads=1)
    )

    def score(self, candidates):
        for index, candidate in enumerate(candidates):
            yield index, [0.0] * (candidate.scored - 1) + [-float(candidate.targets[-1])]


class ToyBackend(Backend):
    abilities = frozenset({"score"})

    def check(self, dataset, runtime):
        pass

    def load(self, config):
        return LastTokenRunner()


def test_a_toy_backend(bench, monkeypatch):
    monkeypatch.setitem(engines.ENGINES, "toy", ToyBackend())
    out = bench.run("--engine", "toy")
    for record in read_lines(out / "records.jsonl"):
        last = [tokens[-1] for tokens in record["candidate_tokens"]]
        assert record["prediction"] == last.index(min(last))
    assert "lm-eval scored no record" in (out / "report.html").read_text()
    assert "lm-eval can check" in bench.refusal("--engine", "toy", "--verify", 2)
    assert "but the model gives" in shotorder("audit", out, "--rescore", 1, code=1).stdout


TONES = {"plain": "Route it.", "polite": "Please route it."}


class Tone(Factor):
    name = "tone"

    def count(self, shots):
        return len(TONES)

    def vary(self, variant):
        for level, text in TONES.items():
            yield variant.at("tone", level, level, style=replace(variant.style, instruction=text))


@pytest.fixture
def add_factor():
    usual = list(factors.FACTORS)
    yield factors.FACTORS.append
    factors.FACTORS[:] = usual


@pytest.mark.figures
def test_a_toy_factor(bench, add_factor):
    add_factor(Tone)
    out = bench.run()
    plan, analysis = read_json(out / "plan.json"), read_json(out / "analysis.json")
    names = [each["name"] for each in plan["conditions"]]
    assert names[:4] == ["zero_plain", "zero_polite", "A_forward_plain", "A_reverse_plain"]
    for (name, _), prompt in prompts_of(out).items():
        assert prompt.startswith("Please route it." if name.endswith("polite") else "Route it.")
    manifest = read_json(out / "manifest.json")
    assert manifest["verification"]["records"] == 40
    assert manifest["verification"]["finished_prompts"] == []
    varied = {(each["a"], each["b"]): each["factor"] for each in analysis["contrasts"]}
    assert varied["B_reverse_plain", "B_reverse_polite"] == "tone"
    assert ("zero_plain", "A_forward_polite") not in varied
    assert [each["level"] for each in analysis["factors"]["tone"]] == list(TONES)
    assert "<td>polite</td>" in (out / "report.html").read_text()
    assert set(api.read_run(out).table()["tone"].to_pylist()) == set(TONES)


class NotesOrder(ItemListFactor):
    """A new kind of list: the entries of a column, of which each row has its own number."""

    name, columns, designs = "notes_order", ("notes",), ("latin",)


def with_notes(bench):
    for name in ("pool", "items"):
        rows = read_lines(bench.folder / f"{name}.jsonl")
        notes = [[f"note {n}" for n in range(2 + int(row["id"]) % 3)] for row in rows]
        rows = [row | {"notes": own} for row, own in zip(rows, notes, strict=True)]
        write_lines(bench.folder / f"{name}.jsonl", rows)
    return {"template": "{% for note in notes %}{{note}}; {% endfor %}{{ticket}}\nTeam:"}


@pytest.mark.figures
def test_a_new_kind_of_list(bench, add_factor):
    add_factor(NotesOrder)
    out = bench.run(prompt=with_notes(bench), examples={"sets": 1}, orders="forward")
    plan, prompts = read_json(out / "plan.json"), prompts_of(out)
    levels = ["forward", "latin-2", "latin-3", "latin-4"]
    assert [x["name"] for x in plan["conditions"][:4]] == [f"zero_{level}" for level in levels]
    assert {2 + item % 3 for item in plan["items"]} > {4}
    for condition, item in product(plan["conditions"][:4], plan["items"]):
        shown = list(map(int, re.findall(r"note (\d)", prompts[condition["name"], item])))
        assert shown == condition["orders"]["notes_order"][str(2 + item % 3)]
    assert read_json(out / "manifest.json")["verification"]["records"] == 32
    assert read_json(out / "analysis.json")["factor_effects"]["notes_order"]["levels"] == 4
    assert set(api.read_run(out).table()["notes_order"].to_pylist()) == set(levels)
    assert "notes order" in (out / "report.html").read_text()
    shotorder("export", out, "--choose", "zero_latin-3", "--out", bench.folder / "export")
    row = {"notes": ["a", "b", "c", "d"], "ticket": "Hi"}
    assert api.load_prompt(bench.folder / "export").render(row) == "d; c; b; a; Hi\nTeam:"


def shortest(candidates, screen, sets, shots):
    """A new selector: the rows with the shortest texts."""
    by_length = sorted(candidates.walk, key=lambda index: len(candidates.pool.question(index)))
    taken = list(islice(filter(screen.take, by_length), sets * shots))
    return [taken[start::sets] for start in range(sets)]


def test_a_new_selector(bench, monkeypatch):
    monkeypatch.setitem(SELECTORS, "shortest", shortest)
    out = bench.run(examples={"select": "shortest"})
    lengths = {int(row["id"]): len(row["ticket"]) for row in tickets("pool")}
    shown = {
        x for condition in read_json(out / "plan.json")["conditions"] for x in condition["examples"]
    }
    assert sorted(map(lengths.get, shown)) == sorted(lengths.values())[:6]
    assert list(read_json(out / "analysis.json")["sets"]) == ["A", "B"]


class Mentions(TextMetric):
    """A new metric: the reply is right if it has a label anywhere."""

    def answer(self, line, labels, is_extracted):
        return line.lower()

    def is_right(self, answer, labels):
        return any(label.lower() in answer for label in labels)


def test_a_new_metric(bench, endpoint, monkeypatch):
    monkeypatch.setitem(METRICS, "mentions", Mentions())
    endpoint.answer = lambda _: "I would ask Billing, or else Shipping"
    changes = {"prompt": {"choices": None}, "scoring": None, "items": {"count": 10}}
    out = bench.run(model=HOSTED, generation={"match": "mentions"}, **changes)
    teams = {int(row["id"]): row["team"] for row in tickets("items")}
    right = sum(teams[item] != "account" for item in read_json(out / "plan.json")["items"])
    assert 0 < right < 10
    assert read_json(out / "analysis.json")["conditions"]["A_forward"]["correct"] == right
    assert "which of them are right" in shotorder("audit", out).stdout


def test_a_name_that_nobody_added_is_refused(bench):
    assert "examples.select must be" in bench.refusal(examples={"select": "x"})
    free_text = {"scoring": None, "prompt": {"choices": None}}
    assert "generation.match must be" in bench.refusal(generation={"match": "x"}, **free_text)


@dataclass
class BestFirst:
    """Two items in every condition, and then the rest with the best condition so far first."""

    plan: object
    asked: list

    @property
    def cells(self):
        return full_grid(self.plan).cells

    def rounds(self, results):
        yield Round(full_grid(self.plan, 2).cells, is_last=False)
        (so_far,) = results(full_grid(self.plan, 2).cells)
        self.asked.append(so_far.table.is_asked.sum((1, 2)).tolist())
        for row in (-so_far.correct.sum(1)).argsort():
            yield Round({self.plan.conditions[row].name: self.plan.items[2:]})


def test_a_schedule_of_several_rounds(bench):
    whole, out, asked = bench.run("--verify", 7), bench.new_out(), []
    study, options = open_study(bench.study(), Access()), Options(out=out, verify=7)
    answer_study(study, options, Observer(), schedule_for=lambda x, _: BestFirst(x.plan, asked))
    shotorder("audit", out)
    assert asked == [[2] * 5]
    assert (out / "summary.json").read_bytes() == (whole / "summary.json").read_bytes()


def test_a_renderer_renders_a_new_row_with_no_study_or_tokenizer():
    style = PromptStyle("{{text}}?", choices="options", instruction="Pick.")
    prompt = Renderer(style).render({"text": "Tea", "options": ["yes", "no"]})
    assert (prompt.text, prompt.continuations) == ("Pick.\n\nTea?", (" yes", " no"))


def test_only_the_choice_of_backend_asks_what_kind_of_study_it_is():
    package = ROOT / "shotorder"
    asking = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in ("generation", "hosted")
    }
    exempt = re.compile("study/|audit/")
    assert {name for name in asking if not exempt.match(name)} == {"run/engines.py"}
