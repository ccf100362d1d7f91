"""Every small way to alter a run's files, each with its hashes brought up to date."""

import hashlib
import json
import re
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

REMOVED = object()
# Objects whose keys are names. One seeded member stands for all, as in a list.
NAMED = {"sha256", "task_sha256", "files", "versions", "hardware", "samples", "probes", "criteria"}
NAMED |= {"conditions", "item_examples", "failures"}
NOISE = {"records": 6, "largest_gap": 0.0, "mean_gap": 0.0, "changed_predictions": 2}
# Keys that only some runs have, with values that would parse.
INVENTED = {
    "manifest.json": {
        "failure": "OSError",
        "noise": NOISE | {"dtype": "float32"},
        "calls": {"answers": 6, "failures": {"refused": 1}},
        "verification": {
            **dict.fromkeys(["records", "probe_records", "candidates", "requested"], 1),
            **{"task": None, "finished_prompts": [], "tolerance": 0.0005, "seconds": 1.0},
        },
        "largest_parity_gap": 1e-6,
        "projection": {"seconds": 1.0},
        "reserved_uses": [{"folder": "confirm-1", "plan_sha256": "0" * 64}],
    },
    "plan.json": {
        "choices": ["a", "b", "c"],
        "criteria": {"c": {"answers": ["a", "b"], "values": [0.0, 1.0]}},
        "skipped": {"items": 1, "pool": 1},
        "probes": ["content-free:0"],
    },
    "records.jsonl": {"score": 1.0, "expected_score": 1.0},
}


@dataclass(frozen=True)
class Mutation:
    """`file` is relative to the run. `field` is empty for a whole file or line."""

    file: str
    field: str
    how: str
    # None removes the file.
    content: bytes | None

    def __str__(self):
        return f"{self.file} {self.field} ({self.how})"


def other_value(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1
    if isinstance(value, str) and re.fullmatch("[0-9a-f]{64}", value):
        return hashlib.sha256(value.encode()).hexdigest()
    if isinstance(value, str):
        return f"x{value}"
    if isinstance(value, list):
        return value[::-1]
    return 0 if value is None else {}


def other_type(value, rng):
    """Where there is one, a type that a lax parser would take for the same value."""
    if isinstance(value, bool):
        return rng.choice([int(value), str(value).lower()])
    if isinstance(value, int):
        return rng.choice([str(value), float(value), bool(value)])
    if isinstance(value, float):
        return str(value)
    if isinstance(value, list):
        return value[0] if value else None
    return "null" if value is None else [value]


def changes(value, rng, path=(), field=""):
    """For `value` and each field in it: the path, the field's name, how, and the new value."""
    if path:
        if other_value(value) != value:
            yield path, field, "value", other_value(value)
        yield path, field, "type", other_type(value, rng)
        yield path, field, "removal", REMOVED
    if isinstance(value, list):
        yield path, field, "addition", [*value, other_value(value[-1]) if value else "x"]
        if value:
            yield path, field, "repetition", [*value, value[-1]]
            index = rng.randrange(len(value))
            yield from changes(value[index], rng, (*path, index), f"{field}[]")
    if isinstance(value, dict):
        yield path, field, "addition", value | {"x": next(iter(value.values()), 1)}
        is_named = bool(value and path and path[-1] in NAMED)
        for key in [rng.choice(list(value))] if is_named else value:
            inner = f"{field}.{'*' if is_named else key}".lstrip(".")
            yield from changes(value[key], rng, (*path, key), inner)


def changed(document, path, value):
    if not path:
        return value
    document = holder = deepcopy(document)
    for step in path[:-1]:
        holder = holder[step]
    if value is REMOVED:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return document


def shifted(record):
    """Other scores that agree with their log-probabilities, and give the same prediction."""
    record = deepcopy(record)
    record["logprobs"][record["prediction"] - 1][0] -= 30
    record["scores"][record["prediction"] - 1] -= 30
    return record


def _encoded(lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def mutations(run, file, rng):
    """Of a JSON file, or of the lines of a JSON Lines file and the fields of a seeded one."""
    text, name = (run / file).read_text(), Path(file).name
    is_lines = name.endswith(".jsonl")
    lines = [json.loads(each) for each in (text.splitlines() if is_lines else [text])]
    index = rng.randrange(len(lines))
    before, document, after = lines[:index], lines[index], lines[index + 1 :]

    def mutation(field, how, *in_its_place):
        return Mutation(file, field, how, _encoded([*before, *in_its_place, *after]))

    yield Mutation(file, "", "removal", None)
    if is_lines:
        yield mutation("", "line removed")
        yield mutation("", "line repeated", document, document)
        yield Mutation(file, "", "lines reversed", _encoded(lines[::-1]))
    for path, field, how, value in changes(document, rng):
        yield mutation(field, how, changed(document, path, value))
    for key, value in INVENTED.get(name, {}).items():
        if not document.get(key):
            yield mutation(key, "invention", document | {key: value})
    if "logprobs" in document:
        yield mutation("scores", "shift", shifted(document))


@contextmanager
def applied(run, mutation):
    """Alter the run as a careful forger would, and put it back afterwards."""
    saved = {}

    def write(path, content):
        saved.setdefault(path, path.read_bytes() if path.exists() else None)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content)

    def update(path, change):
        document = json.loads(path.read_bytes())
        change(document)
        write(path, json.dumps(document).encode())

    def replace_hash(path, old, new):
        write(path, path.read_bytes().replace(old.encode(), new.encode()))

    def rehash_plan(folder):
        """Its hash is in manifests and confirmations, whose own plans' hashes then change."""
        plan = folder / "plan.json"
        old, new = (hashlib.sha256(x).hexdigest() for x in (saved[plan], plan.read_bytes()))
        for manifest in run.rglob("manifest.json"):
            replace_hash(manifest, old, new)
        for confirming in folder.glob("confirm-*/plan.json"):
            replace_hash(confirming, old, new)
            rehash_plan(confirming.parent)

    path, content = run / mutation.file, mutation.content
    write(path, content)
    if path.name == "plan.json":
        if content is not None:
            rehash_plan(path.parent)
    elif path.name != "manifest.json" and (path.parent / "manifest.json").exists():
        manifest = path.parent / "manifest.json"
        if content is None:
            update(manifest, lambda found: found["sha256"].pop(path.name))
        else:
            digest = hashlib.sha256(content).hexdigest()
            update(manifest, lambda found: found["sha256"].update({path.name: digest}))
    try:
        yield
    finally:
        for path, content in saved.items():
            write(path, content)
