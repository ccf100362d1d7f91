"""Studies of many designs, with scores that come from a random generator and no model."""

from dataclasses import replace
from functools import cache

import numpy as np
from helpers import ROOT

from shotorder.plan.conditions import contrasts, cross
from shotorder.plan.factors import ExampleSet, ItemProfile
from shotorder.prompt.style import PromptStyle
from shotorder.stats.analyse import ConfirmationResult, LeftOut, analyse
from shotorder.stats.effects import contrasts as paired_contrasts
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Confirmation, RoundingNoise
from shotorder.store.results import Results
from shotorder.store.table import ANSWERED, Table
from shotorder.study.generation import Generation

ORDERS = [
    ["forward"],
    ["forward", "reverse"],
    ["forward", "reverse"],
    ["latin"],
    ["move-last"],
    ["all"],
    ["swap-middle"],
    ["forward", "reverse", "swap-middle", "move-last"],
]


@cache
def reference():
    folder = RunFolder(ROOT / "tests" / "stored" / "format-1" / "reference")
    return folder.plan(), folder.manifest()


def results_of(plan, predictions, gold, scores=None):
    """`predictions` has the axes (condition, item), or (condition, item, repeat)."""
    predictions, items = np.atleast_3d(predictions), list(range(len(gold)))
    gold, empty = np.asarray(gold), Table.empty(len(predictions), items, predictions.shape[2])
    table = replace(
        empty,
        status=np.full(predictions.shape, ANSWERED),
        answer=predictions,
        metric=(predictions == gold[:, None]).astype(float),
        label=gold,
        target=gold.astype(float),
        scores=empty.scores if scores is None else scores,
    )
    return Results(plan.model_copy(update={"items": items}), table)


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _plan(rng):
    orders, base = _pick(rng, ORDERS), reference()[0]
    sizes = [[4], [2, 4]] if "swap-middle" in orders else [[1], [2], [3], [4], [4], [1, 3]]
    sizes += [] if "all" in orders else [[6]]
    shots, choices = _pick(rng, sizes), ["x", "y", "z"][: _pick(rng, [2, 2, 3])]
    placements = _pick(rng, [None, None, None, ["user-start", "turns"]])
    repeats = _pick(rng, [0, 0, 0, 0, 1, 2])
    changes = {
        "orders": orders,
        "placements": placements,
        "zero_shot": rng.random() < 0.75,
        "generation": Generation(repeats=repeats) if repeats else None,
        "probes": [] if repeats else _pick(rng, [[], ["content-free"]]),
    }
    if repeats:
        changes["prompt"] = base.study.prompt.model_copy(update={"choices": None})
    study = base.study.model_copy(update=changes)
    names = "ABCDE"[: _pick(rng, [1, 1, 2] if "all" in orders else [1, 1, 2, 2, 3, 4, 5])]
    sets = [ExampleSet(name, [f"{name}{n}" for n in range(k)]) for name in names for k in shots]
    conditions = [
        each for each, _ in cross(study, ItemProfile(), sets, PromptStyle(chat=bool(placements)))
    ]
    for each in conditions if not repeats else []:
        each.labels = [slot % len(choices) for slot in each.permutation]
    changes = {"study": study, "conditions": conditions, "contrasts": contrasts(conditions)}
    changes |= {"choices": None if repeats else choices, "reserved": [0] * _pick(rng, [0, 1, 30])}
    return base.model_copy(update=changes), len(choices)


def _skills(rng, plan):
    """By condition, how far the right answer's score is raised. Each effect is often absent."""
    by_order, by_group = _pick(rng, [0, 0, 0.2, 0.8]), _pick(rng, [0, 0, 0.5])
    groups = {name: rng.normal(0, by_group) for name in plan.groups()}
    groups[None] = _pick(rng, [0, 0, -1, 0.4, 1.5])
    return {x.name: 0.6 + groups[x.group] + rng.normal(0, by_order) for x in plan.conditions}


def _results(rng, plan, choices, skills):
    n, rows = _pick(rng, [1, 2, 3, 6, 12, 20, 30, 30, 64, 64, 100, 200]), len(plan.conditions)
    plan, repeats = plan.model_copy(update={"items": list(range(n))}), plan.study.repeats
    gold = rng.choice(choices, n, p=rng.dirichlet([3] * choices))
    skill = np.array([skills[each.name] for each in plan.conditions])
    scores = rng.normal(size=(n, choices)) + skill[:, None, None] * np.eye(choices)[gold]
    scores += rng.normal(0, _pick(rng, [0, 0.3, 1]), scores.shape)
    scores[..., 0] += _pick(rng, [0, 0, 0, 4]) * rng.random((rows, 1)) + _pick(rng, [0] * 9 + [9])
    noise = _pick(rng, [0, 0.5]) if plan.study.generation else 0
    drawn = scores[:, :, None] + rng.normal(0, noise, (rows, n, repeats, choices))
    if plan.study.generation:
        written = results_of(plan, drawn.argmax(-1), gold)
        return replace(written, table=replace(written.table, label=gold * 0))
    probes = {
        kind: {each.name: rng.normal(size=(3, choices)) for each in plan.conditions}
        for kind in plan.study.probes
    }
    return replace(results_of(plan, drawn.argmax(-1), gold, scores), probes=probes)


def _confirmations(rng, plan, choices, skills):
    """Of any two conditions, and in half of them two orders of one set."""
    for earlier in range(_pick(rng, [0, 0, 1, 1, 2]) if len(plan.conditions) > 1 else 0):
        groups = [each for each in plan.groups().values() if len(each) > 1]
        among = _pick(rng, groups) if groups and rng.random() < 0.5 else plan.conditions
        pair = [among[n] for n in rng.permutation(len(among))[:2]]
        names = tuple(each.name for each in pair)
        use = Confirmation(
            run_plan_sha256="",
            baseline=names[0],
            choice=names[1],
            chosen_by="name",
            earlier_uses=earlier,
        )
        own = plan.model_copy(
            update={"conditions": pair, "contrasts": [names], "confirmation": use}
        )
        raised = {names[1]: skills[names[1]] + _pick(rng, [0, 1.5])}
        yield _results(rng, own, choices, skills | raised)


def simulated_runs(seed):
    """The results, manifest and analysis of one study, and then of each of its confirmations."""
    rng, manifest = np.random.default_rng(seed), reference()[1]
    plan, choices = _plan(rng)
    if not plan.study.generation and rng.random() < 0.1:
        gaps = {"largest_gap": 0.1, "mean_gap": 0.1}
        noise = RoundingNoise(dtype="bfloat16", records=8, changed_predictions=seed % 2, **gaps)
        manifest = manifest.model_copy(update={"noise": noise})
    skills = _skills(rng, plan)
    results = _results(rng, plan, choices, skills)
    confirmed = list(_confirmations(rng, plan, choices, skills))
    uses = [
        ConfirmationResult(f"confirm-{n}", each.plan.confirmation, paired_contrasts(each)[0])
        for n, each in enumerate(confirmed, 1)
    ]
    yield results, manifest, analyse(results, "", LeftOut([], []), uses)
    for each in confirmed[:1]:
        yield each, manifest, analyse(each, "", LeftOut([], []), [])
