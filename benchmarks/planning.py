"""Plan 77 classes x 77 shots x 1,000 items, against tokenising each prompt once.

Times are this process's CPU time, on all its threads. Imports are done before any is taken.
"""

import argparse
import csv
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import yaml

from shotorder.data.files import Access
from shotorder.run.opening import open_study
from shotorder.run.options import Observer, Options
from shotorder.run.run import freeze_only
from shotorder.study.load import BUNDLED

CLASSES, ITEMS, MOST = 77, 1_000, 3


def write_study(folder: Path, model: str) -> Path:
    """Shaped like Banking77: queries of a dozen words, and labels of three."""
    with (BUNDLED / "tickets-items.csv").open(newline="") as file:
        words = [word for row in csv.DictReader(file) for word in row["ticket"].split()]
    rng, plain = random.Random(0), sorted({x.lower() for x in words if x.isalpha()})
    labels = ["_".join(rng.sample(plain, 3)) for _ in range(CLASSES)]
    for name, count in (("pool", 2 * CLASSES), ("items", ITEMS)):
        texts = [" ".join(rng.choices(words, k=rng.randint(6, 18))) for _ in range(count)]
        rows = [{"text": text, "label": labels[n % CLASSES]} for n, text in enumerate(texts)]
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    study = {
        "model": {"id": model},
        "data": {"pool": "pool.jsonl", "items": "items.jsonl", "label": "label"},
        "prompt": {"template": "Query: {{text}}\nIntent:", "choices": labels},
        "items": {"count": ITEMS, "reserve": 0},
        "examples": {"sets": 1, "shots": CLASSES},
        "orders": "forward",
        "zero_shot": False,
    }
    path = folder / "study.yaml"
    path.write_text(yaml.safe_dump(study))
    return path


def seconds_of(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(folder: Path, model: str, access: Access) -> float:
    path = write_study(folder, model)
    experiment = open_study(path, access).plan()
    (condition,) = experiment.plan.conditions
    prompts = [experiment.case(condition.name, x).request.text for x in experiment.plan.items]
    tokenizer = experiment.files.load_tokenizer()

    def tokenise() -> None:
        for prompt in prompts:
            tokenizer(prompt, add_special_tokens=False, return_attention_mask=False)

    # Each is opened anew, so that it loads its tokenizer and remembers no text.
    studies, options = [open_study(path, access) for _ in range(2)], Options(folder / "run")
    before = seconds_of(tokenise)
    planning = seconds_of(studies[0].plan)
    command = seconds_of(lambda: freeze_only(studies[1], options, Observer()))
    once = min(before, seconds_of(tokenise))
    print("{:,} prompts of {:,} to {:,} tokens".format(len(prompts), *condition.context_tokens))
    for name, seconds in (
        ("tokenising each once", once),
        ("planning", planning),
        ("--plan-only, with its count of tokens", command),
    ):
        print(f"  {name:38}{seconds:6.2f} s{seconds / once:6.2f}x")
    return planning / once


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cache", type=Path, help="as given to `shotorder prepare`")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if measure(Path(name), given.model, Access(given.cache)) > MOST:
            sys.exit(f"Planning took over {MOST} times as long as tokenising.")
