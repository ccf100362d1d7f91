"""Alter every field of every file of each kind of run: the audit fails, or the report stays."""

import pickle
import random
import re
import shutil
from pathlib import Path

import pytest
import transformers
import yaml
from helpers import HELPFUL, HOSTED, POLITE, ROOT, TEAMS, shotorder, write_lines
from mock_vllm import MockVllm
from mutations import Mutation, applied, mutations

from shotorder.audit.audit import _Audit, audit_run
from shotorder.audit.log import AuditLog
from shotorder.audit.rescore import Rescoring
from shotorder.data.files import Access
from shotorder.data.model_files import ModelFiles
from shotorder.errors import ShotorderError
from shotorder.report import write
from shotorder.run import generated_probes
from shotorder.run.opening import open_study
from shotorder.run.options import Observer, Options
from shotorder.run.study import run_study
from shotorder.store import folder as store
from shotorder.store.folder import RunFolder

# The fields that can change a report and pass a plain audit, and what catches them, if anything.
EXCEPTIONS = {
    ("manifest.json", "started"): None,
    ("manifest.json", "versions"): None,
    ("manifest.json", "engine.path"): None,
    ("manifest.json", "engine.device"): None,
    ("manifest.json", "tokens_computed"): None,
    ("manifest.json", "scoring_seconds"): None,
    ("manifest.json", "noise.changed_predictions"): None,
    ("manifest.json", "server.model"): None,
    ("manifest.json", "server.version"): None,
    ("manifest.json", "server.context"): None,
    ("manifest.json", "server.noise"): None,
    ("manifest.json", "cost_usd"): None,
    ("manifest.json", "price"): None,
    ("manifest.json", "calls.uncounted"): None,
    ("manifest.json", "reserved_uses"): None,
    ("manifest.json", "calls.usage"): "--private",
    ("manifest.json", "calls.limit_field"): "--private",
    ("manifest.json", "calls.maybe_truncated"): "--private",
    ("plan.json", "study.name"): None,
    ("plan.json", "study.data.credit"): None,
    ("plan.json", "study.model.id"): None,
    ("plan.json", "study.generation.temperature"): None,
    ("plan.json", "confirmation.earlier_uses"): None,
    ("plan.json", "search.held_back"): None,
    ("reuse.json", "folder"): None,
    ("records.jsonl", "scores"): "--rescore",
    ("probes.jsonl", "scores"): "--rescore",
    ("records.jsonl", "answers"): "--private",
    ("distances.json", "distances"): "--private",
}
TINY = {"items": {"count": 2, "reserve": 0}, "examples": {"sets": 1, "shots": 2}}
ACCESS = Access(allow_task_code=True)
STORED = re.compile(
    r"(plan|manifest|summary|search|reuse|distances|generated-\w+|run)\.json|\w+\.jsonl"
)
# What a run may lack and a forger could add.
ADDED = {"probes.jsonl": "records.jsonl", "generated-probes.json": "summary.json"}


def ran(bench, verify=2, reuse=None, **changes):
    study = open_study(bench.study(**TINY | changes), ACCESS)
    options = Options(out=bench.new_out(), verify=verify, reuse=reuse)
    return run_study(study, options, Observer()).path


def confirmed(bench, **_):
    changes = {"items": {"count": 2, "reserve": 2}, "data": {"credit": "model-labelled"}}
    run = ran(bench, zero_shot=False, **changes)
    shotorder("confirm", run, "--verify", 1, "--baseline", "A_reverse", "--choose", "A_forward")
    return run


def probed(bench, monkeypatch, **_):
    def tickets(experiment, executor, conditions, literals):
        """Random weights never write the template."""
        return {x.name: f"Ticket: lost parcel {x.name}\nTeam: x\n" for x in conditions}

    monkeypatch.setattr(generated_probes, "_sample", tickets)
    return ran(bench, probes=["content-free", "pool", "generated"], probing={"pool_rows": 2})


def chat(bench, **_):
    prompt = {"chat": True, "instruction": "Route it."}
    return ran(bench, verify=3, prompt=prompt, placements=["system-end", "turns"], orders="forward")


def per_item(bench, **_):
    own = [{"question": f"Own {n}?", "answer": "yes"} for n in range(2)]
    rows = [{"id": n, "question": f"Is {n}?", "examples": own, "label": "no"} for n in range(2)]
    write_lines(bench.folder / "own.jsonl", rows)
    return ran(
        bench,
        data={"pool": None, "items": "own.jsonl", "label": "label"},
        prompt={"template": None, "choices": ["no", "yes"]},
        examples={"sets": None, "shots": None, "per_item": {"global": own[:1], "source": "item"}},
    )


def task(bench, **_):
    config = {
        "task": "tickets",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"train": "pool.jsonl", "test": "items.jsonl"}},
        "training_split": "train",
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Ticket: {{ticket}}\nTeam:",
        "doc_to_target": "team",
        "doc_to_choice": "{{" + repr(TEAMS) + "}}",
    }
    (bench.folder / "task.yaml").write_text(yaml.safe_dump(config))
    examples = {"sets": 1, "shots": 2, "select": "random"}
    return ran(bench, task="task.yaml", data=None, prompt=None, examples=examples)


def likelihood_judge(judge, **_):
    return ran(judge, judge={"criteria": [HELPFUL, POLITE]}, zero_shot=False)


def half_precision(bench, **_):
    return ran(bench, model={"dtype": "bfloat16"}, data={"skip_unusable": True})


def written_judge(judge, endpoint, **_):
    endpoint.answer = lambda messages: str(1 + len(str(messages)) % 5)
    return ran(judge, verify=None, model=HOSTED, generation={"repeats": 2})


def written_answers(bench, endpoint, **_):
    endpoint.answer = lambda messages: TEAMS[len(str(messages)) % 3]
    return ran(bench, verify=None, model=HOSTED, prompt={"choices": None}, scoring=None)


def partial_credit(bench, endpoint, **_):
    endpoint.answer = lambda messages: f"{TEAMS[len(str(messages)) % 3]} team"
    changes = {"prompt": {"choices": None}, "generation": {"match": "f1"}}
    return ran(bench, verify=None, model=HOSTED, scoring=None, **changes)


def reused_scores(bench, **_):
    return ran(bench, reuse=ran(bench, orders="forward"))


def reused_replies(judge, endpoint, **_):
    pilot = ran(judge, verify=None, model=HOSTED, generation={"repeats": 1})
    return ran(judge, verify=None, reuse=pilot, model=HOSTED, generation={"repeats": 2})


def served(bench, **_):
    study, out = bench.study(**TINY), bench.new_out()
    with MockVllm(yaml.safe_load(study.read_text())["model"]["id"]) as mock:
        flags = ["--engine", "vllm", "--endpoint", mock.address, "--verify", 2]
        shotorder("run", study, "--out", out, *flags)
    return out


def searched(bench, **_):
    study = bench.study(items={"count": 6, "reserve": 2}, examples={"sets": 1, "shots": 2})
    out = bench.new_out()
    shotorder(
        "search", study, "--out", out, "--budget", "100%", "--calibration", "batch", "--verify", 2
    )
    return out


def first_format(bench, **_):
    stored = shutil.copytree(ROOT / "tests" / "stored" / "format-1", bench.folder / "stored")
    return stored / "local-written"


KINDS = [confirmed, probed, chat, per_item, task, likelihood_judge, half_precision]
KINDS += [
    written_judge,
    written_answers,
    partial_credit,
    reused_scores,
    reused_replies,
    served,
    searched,
]
KINDS += [first_format]


class Discrepancy(Exception):
    pass


def make_cheap(monkeypatch):
    """Thousands of audits and reports: repeat no work, and stop at the first discrepancy."""

    def remember(owner, name, key):
        """`key` takes the function's arguments, and returns all that its result depends on."""
        function, known = getattr(owner, name), {}

        def remembered(*arguments, **options):
            found = key(*arguments, **options)
            if found not in known:
                known[found] = function(*arguments, **options)
            return known[found]

        monkeypatch.setattr(owner, name, remembered)

    def arguments(*given, **options):
        return given, *options.items()

    def stop(*_):
        raise Discrepancy

    for owner, name in (
        (transformers.AutoTokenizer, "from_pretrained"),
        (transformers.AutoConfig, "from_pretrained"),
        (transformers.PreTrainedTokenizerBase, "encode"),
        (store, "parse"),
    ):
        remember(owner, name, arguments)
    remember(write, "analyse", lambda *given: pickle.dumps(given))
    remember(write, "contrasts", pickle.dumps)
    remember(ModelFiles, "_refuse_unpinned", lambda x, *rest: (repr(x.study.model), rest))
    remember(
        _Audit,
        "_check_plan",
        lambda x: ((x.folder.path / "plan.json").read_bytes(), x.dataset.base),
    )
    monkeypatch.setattr(AuditLog, "add", stop)
    monkeypatch.setattr("shotorder.stats.effects.draws_for", lambda _: 99)


def passes(run, flag=None):
    private = Path(f"{run}-private") if flag == "--private" else None
    rescoring = Rescoring(1_000 if flag == "--rescore" else 0, "cpu", None)
    try:
        audit_run(RunFolder(run), ACCESS, private, rescoring)
    except (Discrepancy, ShotorderError):
        return False
    return True


def reported(run):
    """analysis.json and the page. The hashes in them are expected to change."""
    out = run.parent / "report"
    write.write_report([RunFolder(run)], out, access=ACCESS)
    texts = [(out / name).read_text() for name in ("analysis.json", "report.html")]
    return [re.sub("[0-9a-f]{64}", "", text) for text in texts]


def is_excepted(run, mutation):
    for (name, field), flag in EXCEPTIONS.items():
        if Path(mutation.file).name == name and re.match(
            rf"(items\..+\.)?{field}\b", mutation.field
        ):
            return flag is None or not passes(run, flag)
    return False


def all_mutations(run, folder, rng):
    for path in sorted(folder.rglob("*")):
        if STORED.fullmatch(path.name):
            yield from mutations(run, str(Path("..") / path.relative_to(run.parent)), rng)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_no_alteration_changes_the_report_and_passes(kind, bench, judge, endpoint, monkeypatch):
    run = kind(bench=bench, judge=judge, endpoint=endpoint, monkeypatch=monkeypatch)
    make_cheap(monkeypatch)
    assert passes(run)
    rng, report, missed = random.Random(kind.__name__), reported(run), []
    altered = list(all_mutations(run, run, rng))
    for name, source in ADDED.items():
        if not (run / name).exists():
            altered.append(Mutation(name, "", "addition", (run / source).read_bytes()))
    assert len(altered) > 500
    for mutation in altered:
        with applied(run, mutation):
            if passes(run) and not is_excepted(run, mutation) and reported(run) != report:
                missed.append(str(mutation))
    assert not missed, "\n".join(missed)
    assert passes(run) and reported(run) == report

    # No report reads the private folder. Its files must only be parsed as strictly as the others.
    private = Path(f"{run}-private")
    assert not private.exists() or passes(run, "--private")
    for mutation in all_mutations(run, private, rng):
        # Which metrics there are is up to lm-eval.
        is_key = "[]" not in mutation.field and not mutation.field.startswith("metrics.")
        # A reply's `model` can be null or any text.
        is_retyped = mutation.how == "type" and mutation.field != "model"
        # Only a resumed run reads what was spent.
        if "spending.jsonl" in str(mutation):
            continue
        if is_retyped or (mutation.how == "removal" and is_key):
            with applied(run, mutation):
                if passes(run, "--private"):
                    missed.append(str(mutation))
    assert not missed, "\n".join(missed)


def test_the_docs_list_exactly_these_exceptions():
    text = (ROOT / "docs" / "run-format.md").read_text()
    section = text.partition("### What an audit takes on trust")[2].partition("\n#")[0]
    listed = {}
    for files, fields, flag in re.findall(r"^\| (`.+?) \| (.+?) \|.*\| (.+) \|$", section, re.M):
        for name in re.findall("`(.+?)`", files):
            for field in re.findall("`(.+?)`", fields):
                listed[name, field] = None if flag == "Nothing" else flag.strip("`")
    assert listed == EXCEPTIONS
