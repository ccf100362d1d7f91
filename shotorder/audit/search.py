"""What must hold of any search: it kept to its budget, kept its best, and tested its choice."""

from array import array
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from shotorder.audit.log import AuditLog
from shotorder.audit.prompts import Prompts
from shotorder.store.documents import SearchLog
from shotorder.store.folder import CONFIRMED, MANIFEST, PLAN, SEARCH, RunFolder
from shotorder.store.formats import Condition, Manifest, Plan
from shotorder.study.values import RowId

# The user's first prompt, and zero-shot if that is another.
Anchors = tuple[str, str | None]


def due_items(logged: SearchLog, plan: Plan) -> dict[str, list[RowId]]:
    """By condition, in the plan's order: the items that the log says it answered."""
    counts: Counter[str] = Counter()
    for logged_round in logged.rounds:
        counts |= dict.fromkeys(logged_round.merits, logged_round.items)
    firsts = {count: set(logged.items[:count]) for count in {0, *counts.values()}}
    lists = {
        count: [item for item in plan.items if item in items] for count, items in firsts.items()
    }
    return {condition.name: lists[counts[condition.candidate]] for condition in plan.conditions}


def verified_records(logged: SearchLog, plan: Plan, labelled: int, amount: int) -> int:
    """How many of `amount` the rounds have room for, taking half of what is left in each."""
    parts = len({(condition.judge, condition.criterion) for condition in plan.conditions})
    left, seen = amount, Counter[str]()
    for number, this in enumerate(logged.rounds, 1):
        cells = parts * sum(max(0, this.items - seen[name]) for name in this.merits)
        seen |= dict.fromkeys(this.merits, this.items)
        is_last = number == len(logged.rounds) or (number > 1 and this.items == labelled)
        left -= min(cells, left if is_last else left - left // 2)
    return amount - left


def check_rounds(
    logged: SearchLog, prompts: Prompts, budget: int, anchors: Anchors, log: AuditLog
) -> None:
    seen: Counter[str] = Counter()
    for number, this in enumerate(logged.rounds, 1):
        cells = (
            (condition, item)
            for condition in prompts.plan.conditions
            if condition.candidate in this.merits
            for item in logged.items[seen[condition.candidate] : this.items]
        )
        log.compare(f"{SEARCH}, round {number}", "tokens", this.tokens, _cost(prompts, cells))
        seen |= dict.fromkeys(this.merits, this.items)
    spent = sum(this.tokens for this in logged.rounds)
    log.compare(SEARCH, "tokens", logged.tokens, spent)
    if spent > budget:
        log.add(SEARCH, f"it spent {spent:,}, over its budget of {budget:,}")
    # The first round only scouts, and the anchors stay whatever their merits.
    for number, (this, following) in enumerate(pairwise(logged.rounds[1:]), 2):
        kept = [this.merits[name] for name in following.merits if name not in anchors]
        dropped = [merit for name, merit in this.merits.items() if name not in following.merits]
        if kept and dropped and min(kept) < max(dropped):
            log.add(f"{SEARCH}, round {number}", "it dropped a better candidate than one it kept")
    log.compare(SEARCH, "choice", logged.choice, logged.rounds[-1].leader)


def check_test_of_choice(
    run: RunFolder, manifest: Manifest, anchors: Anchors, log: AuditLog
) -> None:
    folder, uses = RunFolder(run.path / CONFIRMED), manifest.reserved_uses
    if not (folder.path / MANIFEST).is_file() or folder.manifest().status != "complete":
        log.add(CONFIRMED, "the test of the choice is missing or unfinished")
        return
    log.compare(MANIFEST, "reserved_uses", [use.folder for use in uses], [CONFIRMED])
    expected = {
        "baseline": anchors[0],
        "choice": run.search_log().choice,
        "chosen_by": "search",
        "zero_shot": anchors[1],
    }
    frozen = folder.plan().confirmation
    stored = frozen and frozen.model_dump(include=set(expected))
    log.compare(f"{CONFIRMED}/{PLAN}", "confirmation", stored, expected)


def _cost(prompts: Prompts, cells: Iterable[tuple[Condition, RowId]]) -> int:
    """Calls, or the number of distinct beginnings of all that the model reads."""
    if generation := prompts.plan.study.generation:
        return sum(condition.is_called for condition, _ in cells) * generation.repeats
    inputs = {b""}
    for condition, item in cells:
        for context, candidate in prompts.rebuild(condition, item).sequences:
            inputs.add(array("i", context + candidate[:-1]).tobytes())
    total = 0
    for before, after in pairwise(np.frombuffer(tokens, np.intc) for tokens in sorted(inputs)):
        size = min(len(before), len(after))
        total += len(after) - int(np.cumprod(before[:size] == after[:size]).sum())
    return total
