"""A new backend, factor or schedule needs no change to the loop, the analysis or the report."""

import ast
import re
from dataclasses import dataclass, replace

import pytest
from helpers import ROOT, prompts_of, read_json, read_lines, shotorder

import shotorder as api
from shotorder.audit import factors as audited
from shotorder.audit.levels import FactorLevel
from shotorder.backends.interface import Backend, ModelRunner, RunnerInfo
from shotorder.data.files import Access
from shotorder.design import factors
from shotorder.design.factor import Factor
from shotorder.design.schedule import Round, full_grid
from shotorder.prompts.render import Renderer
from shotorder.prompts.style import PromptStyle
from shotorder.running import choose
from shotorder.running.opening import open_study
from shotorder.running.options import Observer, Options
from shotorder.running.run import answer_study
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

    def check(self, resources, runtime):
        pass

    def load(self, config):
        return LastTokenRunner()


def test_a_toy_backend(bench, monkeypatch):
    monkeypatch.setitem(choose.ENGINES, "toy", ToyBackend())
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
def with_tone(monkeypatch):
    levels = [FactorLevel(x, x, {"instruction": text}) for x, text in TONES.items()]
    second_opinion = audited.AuditedFactor("tone", lambda _: levels)
    monkeypatch.setattr(audited, "FACTORS", [*audited.FACTORS, second_opinion])
    factors.FACTORS.append(Tone)
    yield
    factors.FACTORS.pop()


@pytest.mark.figures
def test_a_toy_factor(bench, with_tone):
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
    assert "By tone, mean accuracy" in (out / "report.html").read_text()
    assert set(api.read_run(out).table()["tone"].to_pylist()) == set(TONES)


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


def test_a_prompt_spec_renders_a_new_row_with_no_study_or_tokenizer():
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
    assert {name for name in asking if not exempt.match(name)} == {"running/choose.py"}
