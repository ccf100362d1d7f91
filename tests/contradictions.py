"""Read a report as a person would, and name whatever in it disagrees or can't be.

It sees only the printed sentences and table cells, and counts for itself from the predictions.
"""

import re
from dataclasses import dataclass

import numpy as np

from shotorder.stats.noise import may_be_noise

NUMBER = r"[+-]?\d+(?:\.\d+)?"
INTERVAL = rf"95% interval ({NUMBER}) to ({NUMBER})"
CONFIRMATION = rf"(\S+) differs from (\S+) by ({NUMBER}) points \({INTERVAL}, p ([^)]+)\)"
NO_SKILL = "No prompt does better than giving every item one answer"
DENIES_ORDER = r"No effect of order|chance could explain|changes accuracy is uncertain|will do here"
NOUNS = "item|condition|set|shot|order|other|contrast|reserved item|few-shot condition"


@dataclass
class Page:
    results: object
    # In the order in which they are printed.
    sentences: list[str]
    asides: list[str]
    # By table, each row's cells by heading.
    tables: dict[str, list[dict[str, str]]]

    def __post_init__(self):
        self.text, plan = " ".join(self.sentences), self.results.plan
        self.conditions = {each.name: each for each in plan.conditions}
        self.accuracy = dict(zip(self.conditions, self.results.correct.mean(1), strict=True))
        self.zero = self.accuracy.get("zero")
        self.few = [value for name, value in self.accuracy.items() if name != "zero"]
        self.collapsed = {x["condition"] for x in self.rows("conditions") if x["nearly one class"]}

    def rows(self, table):
        return self.tables.get(table, [])

    def says(self, pattern):
        return re.search(pattern, self.text)

    def are_orders(self, a, b):
        return self.conditions[a].group == self.conditions[b].group

    def confirmations(self):
        """Each one's sentence, its winner and loser, and whether it is significant."""
        for sentence in self.sentences:
            if found := re.search(CONFIRMATION, sentence):
                pair = (found[1], found[2]) if float(found[3]) >= 0 else (found[2], found[1])
                yield sentence, *pair, is_small(found[6])


def is_small(p):
    return float(p.lstrip("=<≤ ")) < 0.05


def ends(cell):
    return [float(each.rstrip("%")) for each in cell.split(" to ")]


def excludes_zero(low, high):
    return float(low) > 0 or float(high) < 0


def intervals_and_p(page):
    for low, high, p in re.findall(rf"{INTERVAL}, p ([^)]+)\)", page.text):
        if excludes_zero(low, high) != is_small(p):
            yield "a sentence's interval against its p"
    for row in page.rows("contrasts") + page.rows("factors"):
        interval = row.get("interval of change", row["95% interval"])
        if interval and excludes_zero(*ends(interval)) != is_small(row.get("p") or row["Holm p"]):
            yield "a table's interval against its p"
    for sentence, _, _, is_clear in page.confirmations():
        if is_clear == ("could be chance" in sentence):
            yield "a confirmation's verdict against its p"
    for verb, low, high in re.findall(rf"(raises|lowers|change) mean acc.*?{INTERVAL}", page.text):
        if (verb == "raises", verb == "lowers") != (float(low) > 0, float(high) < 0):
            yield "a remedy's verdict against its interval"


def order(page):
    sets = page.rows("sets")
    pairs = [row for row in page.rows("contrasts") if page.are_orders(row["from"], row["to"])]
    pairs = [row for row in pairs if page.conditions[row["to"]].group]
    is_beyond = [float(row["range"]) > float(row["range by chance"]) for row in sets]
    if page.says(DENIES_ORDER):
        # With noise, a finding goes by the overall test alone.
        is_shown = any(is_small(row["Holm p"]) for row in sets) or any(is_beyond)
        if is_shown and not may_be_noise(page.results):
            yield "no order effect, against a set"
        if any(is_small(row["Holm p"]) for row in pairs):
            yield "no order effect, against a contrast"
        if any(clear and page.are_orders(a, b) for _, a, b, clear in page.confirmations()):
            yield "no order effect, against a confirmation"
        if page.says("Order matters"):
            yield "no order effect, and one"
    for p in re.findall(r"(?:could explain|falls short) \(p ([^)]+)\)", page.text):
        if is_small(p):
            yield "no order effect, against its p"
    if page.says("Order matters"):
        if not is_small(page.says(r"unlikely explanation \(p ([^)]+)\)")[1]):
            yield "an order effect, against its p"
        supports = {
            "any one set": any(is_small(row["Holm p"]) for row in sets),
            "any one contrast": any(is_small(row["Holm p"]) for row in pairs),
        }
        if any(is_there == bool(page.says(words)) for words, is_there in supports.items()):
            yield "an order effect, against the tables"
        if not any(is_beyond) and not page.says("that range"):
            yield "an order effect, against the range by chance"
    if found := page.says(r"gave (\d+)(?: to (\d+))? correct of \d+[a-z ]* \(set ([^,)]+)"):
        correct = page.results.correct[page.results.groups[found[3]]].sum(1)
        if (int(found[1]), int(found[2] or found[1])) != (correct.min(), correct.max()):
            yield "the spread against the records"
    if found := page.says(rf"difference of ({NUMBER}) points between two orders"):
        widest = [abs(end) for row in pairs for end in ends(row["95% interval"])]
        if not max(widest, default=0) <= float(found[1]) <= 100:
            yield "what can't be ruled out, against a contrast"
    if page.says("Order alone") and page.says(r"disagree on (?!0\.0%)|can't be told apart"):
        yield "order alone, against the model's own noise"


def zero_shot(page):
    if page.results.plan.confirmation or page.zero is None:
        return
    is_hurt, is_helped = page.says("examples hurt"), page.says("examples help")
    has_skill = "zero" not in page.collapsed and not page.says(NO_SKILL)
    if max(page.few) < page.zero and has_skill and not is_hurt:
        yield "examples that hurt go unmentioned"
    mean = np.mean(page.few)
    if (is_hurt and mean >= page.zero) or (is_helped and mean <= page.zero):
        yield "the examples' verdict against the records"
    if found := page.says(r"from zero-shot is .*? p ([^)]+)\)(, which could be chance)?"):
        is_claimed = page.says("examples (help|hurt)(?! on these items)")
        if not is_small(found[1]) == bool(is_claimed) == (not found[2]):
            yield "the examples' verdict against its p"
    clear = [x for x in page.rows("contrasts") if x["from"] == "zero" and is_small(x["Holm p"])]
    for row in clear:
        if not page.says(
            "(examples|clearly.*) " + ("help" if float(row["change"]) > 0 else "hurt")
        ):
            yield "a clear contrast with zero-shot goes unmentioned"
    for sentence, winner, loser, _ in page.confirmations():
        is_worse = loser != "zero" and page.accuracy[winner] < page.zero
        if "did " in sentence and is_worse and not page.says(f"zero-shot beat {winner},"):
            yield "a confirmed winner that zero-shot beats"


def choice(page):
    if found := page.says(rf"best of (\d+) conditions is ([^ ,]+).*? at ({NUMBER})%"):
        top = max(page.accuracy.values())
        is_best = page.accuracy[found[2]] == top and abs(float(found[3]) - 100 * top) < 0.051
        if not is_best or int(found[1]) != len(page.accuracy):
            yield "the best condition against the records"
        if found[2] != page.rows("selection")[0]["best"]:
            yield "the best condition against its table"
        if (found[2] in page.collapsed) != bool(page.says("It predicts nearly one class")):
            yield "the best condition against the collapse warning"
    advised = re.search(r"of the two, use (\S+)\.$", page.sentences[0])
    if advised and advised[1] != next(page.confirmations())[1]:
        yield "advice to use the loser"


def factors(page):
    for name, factor in (("shot count", "shots"), ("placement", "placement")):
        said = next((each for each in page.sentences if each.startswith(f"By {name},")), None)
        rows = [x for x in page.rows("factors") if x["factor"] == factor and x["level"] != "0"]
        is_clear = any(is_small(row["Holm p"]) for row in rows if row["Holm p"])
        if said and is_clear != ("at least one" in said):
            yield "a factor's verdict against its table"


def lead(page):
    first, results = page.sentences[0], page.results
    flips = np.zeros(len(results.items), bool)
    for rows in results.groups.values():
        flips |= np.any(results.predictions[rows] != results.predictions[rows[0]], 0)
    is_confirmed = any(clear for *_, clear in page.confirmations())
    if not results.plan.confirmation:
        is_known = re.search(
            "matters|changed the|prediction changed|hurt|help|did (better|worse)|mean accuracy is",
            first,
        )
        if (flips.any() or is_confirmed) and not is_known:
            yield "the first sentence isn't what is known"
    if flips.any() and not page.says(rf"changed[a-z ]* on {flips.sum()} of {len(flips)} item"):
        yield "the changed predictions against the records"
    if ", so " not in first:
        yield "the first sentence gives nothing to act on"


def main_result(page):
    """A wide gap that the page itself calls clear isn't put after a much narrower one."""
    spreads = {x["factor"]: x for x in page.rows("accuracy-spread")}
    sizes = {
        name: float(x["corrected standard deviation"])
        for name, x in spreads.items()
        if is_small(x["p"])
    }
    has_skill = page.collapsed.isdisjoint(page.conditions) and not page.says(NO_SKILL)
    if page.says("examples help on") and has_skill:
        sizes["examples"] = 100 * (np.mean(page.few) - page.zero) / 2**0.5
    first = page.sentences[0]
    if first.startswith("Order matters") and max(sizes.values()) > sizes["example order"] + 0.11:
        yield "order leads, though another effect is larger"
    if "prediction" in first and any(sizes.values()) and not page.says("tests of order need"):
        yield "changed predictions lead, though an effect on accuracy is clear"
    if (found := page.says(r"The choice of ([a-z ]+) matters")) and found[1] not in sizes:
        yield "a factor matters, against its p"


def advice(page):
    study, said = page.results.plan.study, " ".join(page.sentences + page.asides)
    named = set(re.findall(r"[\w.-]+", " ".join(re.findall("`([^`]+)`", said))))
    done = {*study.orders, *study.probes}
    done |= {"generation.repeats"} if study.repeats > 1 else set()
    done |= {"confirm"} if any(page.confirmations()) else set()
    if named & done:
        yield "advice that was already followed"
    shots = max(each.shots for each in page.conditions.values())
    if ("swap-middle" in named and shots < 4) or ("orders" in named and shots < 2):
        yield "advice that can't be followed"


def ranges(page):
    for name, rows in page.tables.items():
        for heading, cell in {each for row in rows for each in row.items() if each[1]}:
            if cell.endswith("%"):
                low, high = 0, 100
            elif name == "variance" and heading in ("variance", "95% interval"):
                low, high = 0, 0.25
            elif heading in ("p", "Holm p"):
                low, high, cell = 1e-300, 1, cell.lstrip("< ")
            elif re.search("interval|change|range|bias", heading) and name != "slot-pull":
                low, high = -100, 100
            else:
                continue
            values = ends(cell)
            if not low <= values[0] <= values[-1] <= high:
                yield f"an impossible value in {name}"
    for row in page.rows("variance"):
        low, high = ends(row["95% interval"])
        if not low <= float(row["variance"]) <= high:
            yield "a variance outside its interval"
    if any(abs(float(end)) > 100 for pair in re.findall(INTERVAL, page.text) for end in pair):
        yield "an impossible interval in a sentence"


def words(page):
    cells = " ".join(cell for rows in page.tables.values() for row in rows for cell in row.values())
    if re.search(r"-0\.0+\b|\bnan\b|\bNone\b|\binf\b", f"{page.text} {cells}"):
        yield "a number that says nothing"
    if page.says(rf"(?<![\d.,])\b1 ({NOUNS})s\b|\b(\d+) to \2 correct"):
        yield "a plural of one"
    for row in page.rows("ranking-by-set"):
        if row.get("top four") and len(page.results.groups[row["set"]]) <= 4:
            yield "the top four of four"


CHECKS = [
    intervals_and_p,
    order,
    zero_shot,
    choice,
    factors,
    lead,
    main_result,
    advice,
    ranges,
    words,
]


def contradictions(page):
    return {fault for check in CHECKS for fault in check(page)}
