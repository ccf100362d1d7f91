"""Plant a bug in the product, run a study, and audit it with the bug still there.

Replaying the planner can't show such a bug, so this tests the audit's independent checks.
"""

import inspect
import pkgutil
import textwrap

import pytest
import yaml
from expectations import Expectations, facts_of, read
from helpers import HOSTED, TEAMS, Bench, JudgeBench, save_model, shotorder, tickets, write_lines

from shotorder.prompt import orders, style

pytestmark = pytest.mark.slow
TRUST = ["--allow-task-code"]
OPTIONS = {"good": 1, "fair": 0.5, "poor": 0}


def plain(bench, **_):
    """A third of its pool repeats an item, and a third repeats another row."""
    rows = [*tickets("pool")[:24], *tickets("pool")[:24], *2 * tickets("items")[:12]]
    write_lines(bench.folder / "pool.jsonl", [row | {"id": n} for n, row in enumerate(rows)])
    return bench.study(
        prompt={"instruction": "Route it."},
        items={"count": 8, "seed": 5},
        examples={"shots": 4},
        orders=["forward", "reverse", [2, 3, 1, 4]],
    )


def latin(bench, **_):
    return bench.study(examples={"sets": 1, "shots": 4}, orders="latin", items={"count": 2})


def one_file(bench, **_):
    return bench.study(data={"items": "pool.jsonl"}, examples={"select": "random"})


def per_item(bench, **_):
    examples = [{"question": f"Is {n} odd?", "answer": ["no", "yes"][n % 2]} for n in range(3)]
    rows = [{"question": f"Is {n} odd?", "examples": examples, "label": "no"} for n in (4, 6)]
    write_lines(bench.folder / "own.jsonl", rows)
    return bench.study(
        data={"pool": None, "id": None, "items": "own.jsonl", "label": "label"},
        prompt={"template": None, "choices": ["no", "yes"]},
        items=None,
        examples={"sets": None, "shots": None, "per_item": {}},
    )


def chat(bench, tmp_path, **_):
    """Its chat template writes a space before an answer, and its tokenizer adds a start token."""
    template = (
        "{% for m in messages %}<|{{ m.role }}|> {{ m.content }}</s>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )
    model = save_model(tmp_path / "chat", adds_bos=True, chat_template=template)
    return bench.study(
        model={"id": str(model), "bos": "always"},
        prompt={"chat": True, "instruction": "Route it."},
        placements=["turns", "user-end"],
        examples={"sets": 1},
    )


def options(bench, **_):
    templates = {"a": "{{ticket}}\n{{options}}\nTeam:", "b": "Ticket: {{ticket}}\n{{options}}\nA:"}
    return bench.study(
        prompt={"template": None, "options": {"marks": ["A", "B", "C"]}},
        examples={"sets": 1},
        orders="forward",
        vary={"option_order": "cyclic", "template": templates},
    )


def swap(bench, **_):
    pairs = zip(tickets("pool")[:20], tickets("pool")[20:], strict=False)
    rows = [
        {"a": a["ticket"], "b": b["ticket"], "best": "AB"[n % 2]} for n, (a, b) in enumerate(pairs)
    ]
    write_lines(bench.folder / "pairs.jsonl", rows)
    return bench.study(
        data={"pool": "pairs.jsonl", "items": "pairs.jsonl", "id": None, "label": "best"},
        prompt={"template": "A: {{a}}\nB: {{b}}\nBetter:", "choices": ["A", "B"]},
        examples={"sets": 1, "shots": 2},
        vary={"swap": ["a", "b"]},
    )


def task(bench, **_):
    config = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "items.jsonl", "train": "pool.jsonl"}},
        "test_split": "test",
        "training_split": "train",
        "output_type": "multiple_choice",
        "doc_to_text": "{{ticket}}\nA. billing\nB. shipping\nC. account\nAnswer:\n",
        "doc_to_choice": ["A", "B", "C"],
        "doc_to_target": "{{" + repr(TEAMS) + ".index(team)}}",
    }
    (bench.folder / "quiz.yaml").write_text(yaml.safe_dump(config))
    changes = {"examples": {"sets": 1}, "orders": "forward", "vary": {"option_order": "reverse"}}
    return bench.study(task="quiz.yaml", data=None, prompt=None, **changes)


def rubric(judge, criterion=None, **_):
    rows = [{"id": n, "reply": f"Reply {n}", "tone": list(OPTIONS)[n % 3]} for n in range(18)]
    write_lines(judge.folder / "replies.jsonl", rows)
    criterion = criterion or {"name": "tone", "requirement": "It is kind.", "options": OPTIONS}
    return judge.study(
        judge={"criteria": [criterion]},
        examples={"sets": 1},
        orders="forward",
        vary={"option_order": "cyclic"},
    )


def scale(judge, **_):
    criterion = {"name": "size", "requirement": "It is long.", "scale": {"min": 1, "max": 3}}
    return rubric(judge, criterion | {"label": "{{id % 3 + 1}}"})


def written(bench, endpoint, **_):
    endpoint.answer = lambda messages: f"{TEAMS[len(str(messages)) % 3]}\nReason: billing"
    return bench.study(model=HOSTED, scoring=None, generation={"extract": "first-line"})


def search(bench, **_):
    write_lines(bench.folder / "items.jsonl", tickets("items")[:30])
    return bench.study(items={"count": 24}, orders="all")


STUDIES = [plain, latin, one_file, per_item, chat, options, swap, task, rubric, scale, written]
STUDIES += [search]

# By function: the study, and a text of the function's source with its wrong replacement.
CAUGHT_BY_THE_AUDIT = [
    (
        "plan.items.Sides.choose",
        plain,
        "rest[: wanted.reserve]",
        "rest[1 : wanted.reserve + 1]",
    ),
    ("plan.items.Sides._units_in_order", plain, "wanted.seed", "0"),
    ("plan.items.in_hash_order", plain, "rows.ids[index]", "index"),
    ("plan.items.Sides._items_share", one_file, "+ 0.5", "+ 1.5"),
    ("plan.selection.Screen.take", plain, "text in self._item_texts", "False"),
    ("plan.selection.Screen.take", plain, "text in self._taken", "False"),
    ("plan.selection.random", one_file, "candidates.walk", "candidates.walk[1:]"),
    ("plan.selection.random", one_file, "taken[start : start + shots]", "taken[:shots]"),
    ("plan.selection.quotas", plain, "list(range(size)) * per_class", "[0] * size * per_class"),
    ("plan.selection.balanced", plain, "candidates.walk", "reversed(candidates.walk)"),
    ("prompt.orders.expand", plain, "[forward[::-1]]", "[forward[1:] + forward[:1]]"),
    (
        "prompt.orders.expand",
        plain,
        "slot - 1 for slot in design",
        "design.index(slot) for slot in sorted(design)",
    ),
    ("prompt.orders.expand", options, "for shift in forward]", "for shift in forward[:-1]]"),
    ("prompt.orders._williams", latin, "(n + 1) // 2 if n % 2 else -(n // 2) % length", "n"),
    (
        "plan.factors.OrderFactor.arrange",
        plain,
        "order.permutation(given.shots)",
        "order.slots(given.shots)",
    ),
    ("plan.factors.OrderFactor.arrange", per_item, "order.arranged(ids, x, rows.get(x))", "ids"),
    (
        "prompt.orders.Order.slots",
        options,
        "list(map(self.permutation(length).index, range(length)))",
        "list(self.permutation(length))",
    ),
    (
        "plan.conditions.contrasts",
        plain,
        "if other != name",
        "if other not in (name, 'set')",
    ),
    ("plan.draw.Draw.example", options, "key = style.template, ", "key = "),
    (
        "plan.planner._Planner._of_part",
        plain,
        "in condition.examples",
        "in sorted(condition.examples)",
    ),
    ("prompt.render.Renderer._text", plain, "in self.examples", "in self.examples[::-1]"),
    ("prompt.render.Renderer._messages", chat, '"role": "assistant"', '"role": "user"'),
    (
        "prompt.render.Renderer._question",
        options,
        "marks[shown.index(position)] for",
        "marks[position] for",
    ),
    ("prompt.render.Renderer.render_example", options, "example.label or 0", "0"),
    (
        "prompt.render.mirrored",
        swap,
        "question.choices[answer] for",
        "question.choices[mirror[answer]] for",
    ),
    (
        "prompt.render.Renderer.render_item",
        swap,
        "[entries[n] for n in positions]",
        "entries",
    ),
    (
        "prompt.render.Renderer._question",
        task,
        "choices.lettered, marks, listed",
        "choices.lettered, marks, choices.texts",
    ),
    ("prompt.render.Renderer.assemble", task, "        if self.task:", "        if False:"),
    ("prompt.rubric.Rubric._options", rubric, "shown.index(n) + 1", "shown[n] + 1"),
    ("prompt.rubric.Rubric._choices", scale, "order.arranged(names) if order else names", "names"),
    ("prompt.encoding._started", chat, "tokenizer.missing_start(opening)", "[]"),
    ("prompt.tokenizer.ChatForm.written", chat, "self.lead + ", ""),
    ("plan.experiment.Case.scores", plain, "math.fsum(of_choice)", "of_choice[0] - len(of_choice)"),
    (
        "run.records.make_record",
        plain,
        "scores.index(max(scores))",
        "scores.index(min(scores))",
    ),
    ("run.records._expected", scale, ", weights)", ")"),
    (
        "score.replies.ReplyReader._choice",
        written,
        "position == item.gold",
        "position in (0, item.gold)",
    ),
    ("stats.summary.paired_counts", plain, "gains, losses = int", "losses, gains = int"),
    (
        "stats.summary._condition_counts",
        plain,
        "int(labelled[row].sum())),",
        "int(labelled.sum())),",
    ),
    ("stats.inference.mcnemar", plain, "2 * bdtr", "bdtr"),
    ("stats.inference.tango_score", plain, "2 * loss_rate", "loss_rate"),
    ("choose.halving.Halving.rounds", search, "-merits[name][0]", "merits[name][0]"),
    ("choose.halving.Halving.rounds", search, " / (len(sizes) - turn)", " * 2"),
    ("choose.space.TokenCounter.add", search, "candidate.tokens[:-1]", "candidate.tokens[:-9]"),
]
# A wrongly compiled layout or a wrong rule replays as right.
CAUGHT_BY_EXPECTATIONS = [
    ("plan.selection.quotas", plain, "number * extra + n", "n"),
    ("prompt.style._plain_text", plain, "_join(part, gap)", "part"),
    ("prompt.style._chat_messages", chat, '0 if placement.endswith("start") else len(parts)', "0"),
    ("plan.factors.SwapFactor.spec", swap, "= opposite", "= answer"),
    ("score.extraction.extracted", written, "[0]", "[-1]"),
]


@pytest.fixture
def run_and_audit(tmp_path, model_folder, endpoint):
    """Gives the run's folder and the audit's result. lm-eval is off, so it catches nothing."""

    def commands(study):
        benches = {
            "bench": Bench(tmp_path, model_folder),
            "judge": JudgeBench(tmp_path, model_folder),
        }
        file = study(**benches, endpoint=endpoint, tmp_path=tmp_path)
        where = ["--out", tmp_path / "run", "--private", tmp_path / "private", *TRUST]
        flags = [] if study is written else ["--verify", "none"]
        if study is search:
            flags += ["--budget", "30%"]
        shotorder("search" if study is search else "run", file, *where, *flags)
        return tmp_path / "run", shotorder("audit", *where, code=None)

    return commands


@pytest.fixture
def plant(monkeypatch):
    def changed(name, right, wrong):
        function = inspect.unwrap(pkgutil.resolve_name(f"shotorder.{name}"))
        source = inspect.getsource(function)
        assert right in source, f"{name} has changed, so plant this bug anew"
        defined = {}
        exec(textwrap.dedent(source.replace(right, wrong, 1)), function.__globals__, defined)
        monkeypatch.setattr(function, "__code__", inspect.unwrap(defined.popitem()[1]).__code__)
        monkeypatch.setattr(Expectations, "current", None)

    _forget()
    yield changed
    _forget()


def _forget():
    orders.expand.cache_clear()
    style.layout_of.cache_clear()


def named(bugs):
    cases = [pytest.param(*bug, id=f"{bug[0]}-{bug[1].__name__}") for bug in bugs]
    return pytest.mark.parametrize(("function", "study", "right", "wrong"), cases)


@pytest.mark.parametrize("study", STUDIES, ids=lambda study: study.__name__)
def test_without_a_bug(run_and_audit, study):
    _, audit = run_and_audit(study)
    assert audit.exit_code == 0, audit.output


@named(CAUGHT_BY_THE_AUDIT)
def test_the_audit_fails(run_and_audit, plant, function, study, right, wrong):
    plant(function, right, wrong)
    _, audit = run_and_audit(study)
    assert audit.exit_code == 1, audit.output


@named(CAUGHT_BY_EXPECTATIONS)
def test_the_recorded_expectations_differ(run_and_audit, plant, function, study, right, wrong):
    plant(function, right, wrong)
    run, _ = run_and_audit(study)
    [expected] = read("test_planted_bugs")[f"test_without_a_bug[{study.__name__}]"]
    assert facts_of(run) != expected
