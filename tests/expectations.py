"""Hold each run that a test makes to the ids, prompts and summary that were recorded for it.

An audit can share a mistake with the planner, and these values can't. After a deliberate change,
`pytest --record` writes them again.
"""

import hashlib
import json
from pathlib import Path

from filelock import FileLock

FOLDER = Path(__file__).parent / "expected"
_MOST_LISTED = 12


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _listed(values):
    return values if len(values) <= _MOST_LISTED else _digest(values)


def _lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def facts_of(run):
    plan, manifest = (json.loads((run / x).read_text()) for x in ("plan.json", "manifest.json"))
    conditions = plan["conditions"]
    facts = {
        "items": _listed(plan["items"]),
        "held back": _digest([plan[key] for key in ("reserved", "dropped", "probes")]),
        "examples": _digest(
            [[x["name"], x["examples"], x.get("item_examples")] for x in conditions]
        ),
        "prompts": _digest([x["prompts_sha256"] for x in conditions]),
    }
    # A 16-bit type rounds differently on each processor, and a server's noise is random.
    is_exact = plan["study"]["model"]["dtype"] == "float32" and "server" not in manifest
    if manifest["status"] != "complete" or not is_exact:
        return facts
    summary = json.loads((run / "summary.json").read_text())
    facts["correct"] = _listed([counts["correct"] for counts in summary["conditions"].values()])
    facts["summary"] = _digest([summary["conditions"], summary["contrasts"]])
    if plan["record_kind"] == "written":
        answers = [
            answer for record in _lines(run / "records.jsonl") for answer in record["answers"]
        ]
        facts["replies"] = _digest([answer["reply_sha256"] for answer in answers])
        facts["answers"] = _digest(answers)
    return facts


def read(module):
    """By test, the facts of each of its runs."""
    path = FOLDER / f"{module}.jsonl"
    return dict(_lines(path)) if path.exists() else {}


def record(module, test, runs, lock_folder):
    FOLDER.mkdir(exist_ok=True)
    with FileLock(lock_folder / "expected.lock"):
        tests = sorted((read(module) | {test: runs}).items())
        if lines := [json.dumps(entry) + "\n" for entry in tests if entry[1]]:
            (FOLDER / f"{module}.jsonl").write_text("".join(lines))


class Expectations:
    """Of one test."""

    current = None

    def __init__(self, expected):
        self.expected, self.seen = expected, []

    @property
    def knows_latest(self):
        return 0 < len(self.seen) <= len(self.expected)

    def check(self, run):
        self.seen.append(facts := facts_of(run))
        if len(self.seen) > len(self.expected):
            return
        expected = self.expected[len(self.seen) - 1]
        # Some mocks answer by the order in which concurrent calls arrive.
        if facts.get("replies") != expected.get("replies"):
            expected = {key: expected[key] for key in ("items", "held back", "examples", "prompts")}
        assert {key: facts.get(key) for key in expected} == expected, f"{run}; see {__file__}"
