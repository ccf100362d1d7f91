"""Read a report as a person would, and name whatever in it disagrees or can't be.

It sees only the printed sentences and table cells, and counts for itself from the predictions.
"""

import re
from dataclasses import dataclass

import numpy as np

from shotorder.stats.noise import may_be_noise

NUMBER = r"[+-]?\d+(?:\.\d+)?"
INTERVAL = rf"95% interval ({NUMBER}) to ({NUMBER})"
GAIN = rf"The change is ({NUMBER}) points \({INTERVAL}, p ([^)]+)\), which (.+?)\."
CONFIRMATION = rf"the prompt was changed from (\S+) to (\S+)\. {GAIN}"
NO_SKILL = "No prompt does better than guessing"
RANGE = (
    rf"Accuracy ran from ({NUMBER})% in the worst order(?: of example set (\S+))? to ({NUMBER})%"
)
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
        """Each one's winner and loser, and whether it is significant."""
        for found in re.finditer(CONFIRMATION, self.text):
            before, after = (name.removesuffix("-shot") for name in found.group(1, 2))
            pair = (
                (after, before)
                if (float(found[3]), after == "zero") > (0, False)
                else (before, after)
            )
            yield *pair, is_small(found[6])


def is_small(p):
    return float(p.lstrip("=<≤ ")) < 0.05 if "needed" not in p else False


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
    for change, _, _, p, verdict in re.findall(GAIN, page.text):
        side = "is a clear gain" if float(change) > 0 else "is a clear loss"
        if verdict != (side if is_small(p) else "could be chance"):
            yield "a confirmation's verdict against its p"
    for verb, low, high in re.findall(rf"(raises|lowers) mean acc.*?{INTERVAL}", page.text):
        if (verb == "raises", verb == "lowers") != (float(low) > 0, float(high) < 0):
            yield "a remedy's verdict against its interval"


def order(page):
    sets = page.rows("sets")
    pairs = [row for row in page.rows("contrasts") if page.are_orders(row["from"], row["to"])]
    pairs = [row for row in pairs if page.conditions[row["to"]].group]
    if found := page.says(rf"{RANGE} in the best, which could be chance \(p ([^)]+)\)"):
        is_beyond = any(float(row["range"]) > float(row["range by chance"]) for row in sets)
        is_shown = is_beyond or any(is_small(row["Holm p"]) for row in sets + pairs)
        is_shown |= any(clear and page.are_orders(a, b) for a, b, clear in page.confirmations())
        # With noise, a finding goes by the overall test alone.
        if is_small(found[4]) or (is_shown and not may_be_noise(page.results)):
            yield "no order effect, against a test"
        if page.says("order of the examples changes accuracy"):
            yield "no order effect, and one"
    if page.says("order of the examples changes accuracy"):
        (row,) = [x for x in page.rows("accuracy-spread") if x["factor"] == "example order"]
        if not is_small(row["p"]):
            yield "an order effect, against its p"
    if found := page.says(RANGE):
        rows = (
            page.results.groups[found[2]]
            if found[2]
            else max(page.results.groups.values(), key=len)
        )
        accuracy = 100 * page.results.correct[rows].mean(1)
        if not np.allclose(
            [float(found[1]), float(found[3])], [min(accuracy), max(accuracy)], 0, 0.051
        ):
            yield "the spread against the records"
    if page.says("examples changes the answers") and page.says("noise could be the cause|will do"):
        yield "order matters, against the model's own noise"


def zero_shot(page):
    if page.results.plan.confirmation or page.zero is None:
        return
    mean = np.mean(page.few)
    found = page.says(rf"examples (help|hurt).*?averages ({NUMBER})%.*?\(p ([^)]+)\)")
    if found and (found[1] == "help") != (mean > page.zero):
        yield "the examples' verdict against the records"
    if found and not (is_small(found[3]) and abs(float(found[2]) - 100 * mean) < 0.051):
        yield "the examples' verdict against its figures"
    if not (found or page.says("without examples scores")):
        yield "zero-shot goes unmentioned"
    has_skill = "zero" not in page.collapsed and not page.says(NO_SKILL)
    is_tested = any(page.confirmations())
    is_said = is_tested or page.says("Leave the examples out|Rework the prompt")
    if max(page.few) < page.zero and has_skill and not is_said:
        yield "examples that hurt go unmentioned"
    clear = [x for x in page.rows("contrasts") if x["from"] == "zero" and is_small(x["Holm p"])]
    for row in clear:
        is_gain = float(row["change"]) > 0
        if not page.says(
            "examples help|clearly better" if is_gain else "examples hurt|clearly worse"
        ):
            yield "a clear contrast with zero-shot goes unmentioned"
    for winner, loser, _ in page.confirmations():
        is_worse = loser != "zero" and page.accuracy[winner] < page.zero
        if is_worse and not page.says(f"zero-shot beat {winner} "):
            yield "a confirmed winner that zero-shot beats"


def choice(page):
    if found := page.says(rf"best prompt here is (\S+), with ({NUMBER})%"):
        top = max(page.accuracy.values())
        if page.accuracy[found[1]] != top or abs(float(found[2]) - 100 * top) > 0.051:
            yield "the best condition against the records"
        if found[1] in page.collapsed:
            yield "the best condition against the collapse warning"
    if page.says(NO_SKILL) and page.says("shotorder|best prompt here"):
        yield "advice to use a prompt with no skill"


def factors(page):
    spreads = {x["factor"]: x for x in page.rows("accuracy-spread")}
    for name, more in re.findall(r"The choice of ([a-z ]+) changes accuracy( more)?", page.text):
        if not is_small(spreads[name]["p"]):
            yield "a factor matters, against its p"
        size, order = (
            float(spreads.get(x, {}).get("corrected standard deviation", 0))
            for x in (name, "example order")
        )
        if more and size < order:
            yield "a factor matters more than order, against the table"
    for name, row in spreads.items():
        is_missed = is_small(row["p"]) and not page.says(f"choice of {name} changes accuracy")
        if name != "example order" and is_missed and not page.results.plan.confirmation:
            yield "a clear factor goes unmentioned"


def lead(page):
    results = page.results
    flips = np.zeros(len(results.items), bool)
    for rows in results.groups.values():
        flips |= np.any(results.predictions[rows] != results.predictions[rows[0]], 0)
    if results.plan.confirmation or not flips.any():
        return
    if not page.says(rf"changed on {flips.sum()} of {len(flips)} item"):
        yield "the changed predictions against the records"
    if not (may_be_noise(results) or page.says("Order matters|by itself")):
        yield "an exact model's changed answers aren't put down to order"


def advice(page):
    study, said = page.results.plan.study, " ".join(page.sentences + page.asides)
    named = set(re.findall(r"[\w.-]+", " ".join(re.findall("`([^`]+)`", said))))
    done = {*study.probes, *(["generation.repeats"] if study.repeats > 1 else [])}
    if named & done or (any(page.confirmations()) and page.says("shotorder confirm")):
        yield "advice that was already followed"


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
    advice,
    ranges,
    words,
]


def contradictions(page):
    return {fault for check in CHECKS for fault in check(page)}
