"""Replay each decision of a search from its plan and its stored scores."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from shotorder.audit import examples
from shotorder.audit.derivation import Derivation
from shotorder.audit.log import AuditLog
from shotorder.audit.search_costs import cost
from shotorder.audit.search_merits import Standings
from shotorder.store.folder import CONFIRMED, MANIFEST, PLAN, SEARCH, RunFolder
from shotorder.store.formats import Condition, Manifest, Plan, Search
from shotorder.store.search_log import LoggedRound, SearchLog
from shotorder.study.values import RowId

# Merits are stored with six decimals.
_ROUNDING = 1e-6


def due_items(logged: SearchLog, derived: Derivation) -> dict[str, list[RowId]]:
    """By condition, in the plan's order: the items that the log says it answered."""
    counts: Counter[str] = Counter()
    for each in logged.rounds:
        counts |= dict.fromkeys(each.merits, each.items)
    firsts = {n: set(logged.items[:n]) for n in {0, *counts.values()}}
    lists = {n: [item for item in derived.items if item in own] for n, own in firsts.items()}
    return {x.name: lists[counts[x.configuration or x.name]] for x in derived.conditions}


def verified_records(logged: SearchLog, plan: Plan, labelled: int, amount: int) -> int:
    """How many of `amount` the rounds have room for, taking half of what is left in each."""
    parts = len({(each.judge, each.criterion) for each in plan.conditions})
    left, seen = amount, Counter[str]()
    for number, each in enumerate(logged.rounds, 1):
        cells = parts * sum(max(0, each.items - seen[name]) for name in each.merits)
        seen |= dict.fromkeys(each.merits, each.items)
        is_last = number == len(logged.rounds) or (number > 1 and each.items == labelled)
        left -= min(cells, left if is_last else left - left // 2)
    return amount - left


class Replay:
    """Make it once the records are known to be those that the log lists."""

    def __init__(
        self, run: RunFolder, plan: Plan, rule: Search, derived: Derivation, log: AuditLog
    ) -> None:
        self._run, self._plan, self._rule, self._derived, self._log = run, plan, rule, derived, log
        self._logged = run.search_log()
        by_name = defaultdict(list)
        for condition in derived.conditions:
            by_name[condition.configuration or condition.name].append(condition)
        parts = len({(each.judge, each.criterion) for each in derived.conditions})
        self._conditions = {name: own for name, own in by_name.items() if len(own) == parts}
        shots = {name: own[0].shots for name, own in self._conditions.items()}
        most = max(shots.values())
        self._first = next(name for name in shots if shots[name] == most)
        self._zero = next((name for name in shots if most and not shots[name]), None)
        self._anchors = [self._zero, self._first] if self._zero else [self._first]
        shuffled = map(str, examples.shuffled(shots, rule.seed))
        self._others = [name for name in shuffled if name not in self._anchors]
        self._standings = Standings(run, plan, derived, self._conditions[self._first])
        self.items = self._standings.items = self._item_order()
        self._seen: Counter[str] = Counter()
        self._spent = 0

    def check(self, manifest: Manifest) -> None:
        logged, log = self._logged, self._log
        self._check_rule()
        most = max((each.items for each in logged.rounds), default=0)
        log.compare(SEARCH, "items", logged.items, self.items[:most])
        if len(logged.rounds) < 2 or min(each.items for each in logged.rounds) < 1:
            log.add(SEARCH, "a search has two rounds at least, and items in each")
        if not log.count:
            self._check_scouting(logged.rounds[0])
        if not log.count:
            self._check_halving(logged.rounds[1:])
        if not log.count:
            self._check_choice(logged.rounds[-1])
            self._check_confirmation(manifest)
            log.notes.append(f"Replayed the search's {len(logged.rounds)} rounds and its choice.")
        if self._plan.record_kind == "scored":
            log.notes.append("The estimate of the whole grid's tokens is as the run states it.")

    def _check_rule(self) -> None:
        rule, derived, log = self._rule, self._derived, self._log
        log.compare(SEARCH, "grid_tokens", self._logged.grid_tokens, rule.grid_tokens)
        if rule.percent:
            share = math.floor(rule.grid_tokens * rule.percent / 100)
            log.compare(PLAN, "search.budget", rule.budget, share)
        if derived.resources.study.generation:
            calls = cost(derived, ((each, 0) for each in derived.conditions)) * len(derived.items)
            log.compare(PLAN, "search.grid_tokens", rule.grid_tokens, calls)
        if derived.rules or not derived.answers:
            log.compare(PLAN, "search.calibration", rule.calibration, "none")

    def _item_order(self) -> list[RowId]:
        derived, condition = self._derived, self._conditions[self._first][0]
        labelled = filter(self._standings.is_labelled, derived.items)
        shuffled = examples.shuffled(labelled, self._rule.seed)
        golds = [derived.gold(condition, item) for item in shuffled]
        sizes, met, places = Counter(golds), Counter[int | None](), {}
        for item, gold in zip(shuffled, golds, strict=True):
            met[gold] += 1
            places[item] = (met[gold] - 0.5) / sizes[gold]
        return sorted(shuffled, key=places.__getitem__)

    def _group(self, name: str) -> str:
        return self._conditions[name][0].group or name

    def _cost(self, names: list[str], items: int) -> int:
        """Of bringing each candidate up to that many items."""

        def cells() -> Iterator[tuple[Condition, RowId]]:
            for name in names:
                for condition in self._conditions[name]:
                    yield from ((condition, x) for x in self.items[self._seen[name] : items])

        return cost(self._derived, cells())

    def _check_round(
        self, number: int, names: list[str], allowance: float, least: int, most: int
    ) -> bool:
        """Whether it had these candidates, and as many items as its allowance pays for."""
        each, place, log = self._logged.rounds[number - 1], f"{SEARCH}, round {number}", self._log
        log.compare(place, "its candidates", list(each.merits), names)
        tokens = self._cost(names, each.items)
        log.compare(place, "tokens", each.tokens, tokens)
        if not least <= each.items <= most or (each.items > least and tokens > allowance):
            log.add(place, f"{each.items} items are not what its share of the budget allows")
        elif each.items < most and self._cost(names, each.items + 1) <= allowance:
            log.add(place, f"its share of the budget allows more than {each.items} items")
        self._seen |= dict.fromkeys(names, each.items)
        self._spent += tokens
        return not log.count

    def _check_merits(self, number: int, merits: list[float]) -> None:
        stored = self._logged.rounds[number - 1].merits
        for (name, claimed), merit in zip(stored.items(), merits, strict=True):
            if not abs(claimed - merit) <= _ROUNDING or claimed != round(claimed, 6):
                problem = f"the merit of {name} is {claimed}, but its records give {merit:.6f}"
                self._log.add(f"{SEARCH}, round {number}", problem)

    def _check_scouting(self, scouting: LoggedRound) -> None:
        allowance, total = 0.15 * self._rule.budget, len(self.items)
        leaders = {self._group(x): x for x in reversed([self._first, *self._others])}
        scouts = [x for x in (self._first, *self._others) if leaders[self._group(x)] == x]
        least = min(16, total)
        if len(scouts) < 2 or self._cost(scouts, least) > allowance:
            scouts, least = [self._first, *self._others[:1]], min(4, total)
        if self._check_round(1, scouts, allowance, least, min(256, total)):
            conditions = [self._conditions[name] for name in scouts]
            self._check_merits(1, self._standings.scout(conditions, scouting.items))

    def _entrants(self, count: int) -> list[str]:
        """The first `count` in line, if exactly so many can be paid for."""
        promises = self._logged.rounds[0].merits
        best_first = sorted(promises, key=lambda name: -promises[name])
        ranks = {self._group(name): n for n, name in reversed(list(enumerate(best_first)))}
        line = self._others
        if ranks.keys() >= set(map(self._group, line)):
            line = sorted(line, key=lambda name: ranks[self._group(name)])
        line, least = self._anchors + line, min(4, len(self.items))
        allowance = min(self._rule.budget / 3, self._rule.budget - self._spent)
        allowance = max(allowance, self._cost(self._anchors, least))
        count = max(count, len(self._anchors))
        is_too_many = self._cost(line[:count], least) > allowance
        if is_too_many or (count < len(line) and self._cost(line[: count + 1], least) <= allowance):
            self._log.add(f"{SEARCH}, round 2", f"the budget doesn't admit {count} candidates")
        return line[:count]

    def _check_halving(self, rounds: list[LoggedRound]) -> None:
        field, least = self._entrants(len(rounds[0].merits)), min(4, len(self.items))
        sizes = [len(field)]
        while sizes[-1] > 3:
            sizes.append(max(3, (sizes[-1] + 2) // 3))
        if len(sizes) != len(rounds):
            self._log.compare(SEARCH, "the number of rounds", len(rounds) + 1, len(sizes) + 1)
            return
        for turn, (each, going_on) in enumerate(zip(rounds, [*sizes[1:], 0], strict=True)):
            allowance = (self._rule.budget - self._spent) / (len(rounds) - turn)
            if not self._check_round(turn + 2, field, allowance, least, len(self.items)):
                return
            merits = [max(self._merits(name, each.items).values()) for name in field]
            self._check_merits(turn + 2, merits)
            best = set(sorted(field, key=each.merits.__getitem__, reverse=True)[:going_on])
            field, least = [x for x in field if x in best or x in self._anchors], each.items

    def _merits(self, name: str, items: int) -> dict[str, float]:
        tried = ["none", "batch"] if self._rule.calibration == "auto" else [self._rule.calibration]
        return {x: self._standings.merit(self._conditions[name], items, x) for x in tried}

    def _check_choice(self, last: LoggedRound) -> None:
        logged, log = self._logged, self._log
        log.compare(SEARCH, "tokens", logged.tokens, self._spent)
        if self._spent > self._rule.budget:
            log.add(SEARCH, f"it spent {self._spent:,}, over its budget of {self._rule.budget:,}")
        choice = max(last.merits, key=last.merits.__getitem__)
        log.compare(SEARCH, "choice", logged.choice, choice)
        merits = {x: round(own, 6) for x, own in self._merits(choice, last.items).items()}
        calibration = max(merits, key=merits.__getitem__)
        log.compare(SEARCH, "calibration", logged.calibration, calibration)
        offsets = None
        if calibration == "batch":
            offsets = self._standings.offsets(self._conditions[choice][0], self._seen[choice])
        stored = logged.offsets
        if offsets is None or stored is None or len(stored) != len(offsets):
            log.compare(SEARCH, "offsets", stored, None if offsets is None else offsets.tolist())
        elif not np.allclose(stored, offsets, rtol=0, atol=1e-9):
            log.add(SEARCH, "its offsets are not those of the choice's records")

    def _check_confirmation(self, manifest: Manifest) -> None:
        folder, uses = RunFolder(self._run.path / CONFIRMED), manifest.reserved_uses
        if not (folder.path / MANIFEST).is_file() or folder.manifest().status != "complete":
            self._log.add(CONFIRMED, "the test of the choice is missing or unfinished")
            return
        self._log.compare(MANIFEST, "reserved_uses", [use.folder for use in uses], [CONFIRMED])
        expected = {
            "baseline": self._first,
            "choice": self._logged.choice,
            "chosen_by": "search",
            "zero_shot": self._zero,
        }
        frozen = folder.plan().confirmation
        stored = frozen and frozen.model_dump(include=set(expected))
        self._log.compare(f"{CONFIRMED}/{PLAN}", "confirmation", stored, expected)
