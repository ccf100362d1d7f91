"""The benchmark. docs/performance.md gives its results. Run it on an otherwise idle machine."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import yaml
from workloads import write_study, write_written_study

from shotorder.data.files import Access
from shotorder.errors import ShotorderError
from shotorder.run.opening import open_study
from shotorder.store.folder import RunFolder
from shotorder.study.load import REFERENCE_STUDY

# The memory is this process's peak, so that part comes first.
WRITTEN = ["writing-memory", "gsm8k", "nq"]
PARTS = [*WRITTEN, "reference", "16-shot", "command", "scaling", "ray", "search"]
# It collects garbage as rarely as the command does.
ONLY_LOADING = """
import gc, sys
gc.set_threshold(100_000)
import transformers
transformers.logging.disable_progress_bar()
for loader in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM):
    loader.from_pretrained(sys.argv[1], dtype="float32", local_files_only=True)
gc.freeze()
"""


def run_alone(name: str, folder: Path, flags: list[str], verb: str = "run") -> RunFolder:
    """In a process of its own, so that the peak memory is this run's."""
    out = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", "shotorder", verb, str(write_study(name, folder))]
    done = subprocess.run([*command, "--out", str(out), *flags], capture_output=True, text=True)
    if done.returncode:
        raise ShotorderError(done.stderr)
    return RunFolder(out)


def whole_command(folder: Path, flags: list[str]) -> None:
    """The best of three, by the clock, beside a script that only loads the same model."""
    model, tries, loads = yaml.safe_load(REFERENCE_STUDY.read_text())["model"], [], []
    for _ in range(3):
        started = time.perf_counter()
        manifest = run_alone("reference", folder, [*flags, "--verify", "none"]).manifest()
        seconds, check = time.perf_counter() - started, manifest.engine.details["check_seconds"]
        tries.append((seconds - manifest.scoring_seconds, seconds, check))
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", ONLY_LOADING, model["id"]], check=True)
        loads.append(time.perf_counter() - started)
    outside, seconds, check = min(tries)
    print(
        f"\nthe whole command: {outside:.1f} of {seconds:.1f} s go outside scoring\n"
        f"  A script that only loads the model takes {min(loads):.1f} s, and the check against "
        f"plain takes {check:.1f} s."
    )


def scaling(folder: Path, flags: list[str]) -> None:
    print("\nscaling, against one set in 2 orders on 64 items")
    runs = {
        name: run_alone(name, folder, [*flags, "--verify", "none"]).manifest()
        for name in ("base", "10x items", "10x orders")
    }
    base = runs["base"]
    for name, run in runs.items():
        print(
            f"  {name:11}{run.tokens_computed:7,} tokens; scoring {run.scoring_seconds:5.1f} s "
            f"({run.scoring_seconds / base.scoring_seconds:4.1f}x); whole run "
            f"{run.total_seconds:5.1f} s ({run.total_seconds / base.total_seconds:.1f}x); "
            f"{run.peak_memory_gib:.2f} GiB ({run.peak_memory_gib / base.peak_memory_gib:.2f}x)"
        )


def on_ray(folder: Path, flags: list[str]) -> None:
    print("\nray, against one process on the same cores")
    ways = {"one process": [], "two workers": ["--ray", "local", "--workers", "2"]}
    flags = [*flags, "--verify", "16"]
    runs = {name: run_alone("long", folder, flags + more) for name, more in ways.items()}
    alone, spread = ([each.prediction for each in run.records()] for run in runs.values())
    if alone != spread:
        raise ShotorderError("The predictions differ, so these timings mean nothing.")
    manifests = {name: run.manifest() for name, run in runs.items()}
    for name, run in manifests.items():
        overhead = run.total_seconds / manifests["one process"].total_seconds - 1
        print(
            f"  {name}: {run.records:,} records, {run.tokens_computed:,} tokens; whole run "
            f"{run.total_seconds:.0f} s ({overhead:+.1%})"
        )


def searching(folder: Path, flags: list[str], estimate: Callable[[], float]) -> None:
    """A machine's speed drifts, so lm-eval is timed before and after."""
    before, started = estimate(), time.perf_counter()
    run = run_alone("search", folder, [*flags, "--verify", "16"], "search")
    seconds, after = time.perf_counter() - started, estimate()
    plan, log = run.plan(), run.search_log()
    print(
        f"\nsearch: {len(plan.conditions)} conditions x {len(plan.items)} items, and "
        f"{len(plan.reserved)} reserved; {log.tokens:,} of {log.grid_tokens:,} tokens\n"
        f"  {seconds:.0f} s to a confirmed choice, {run.manifest().scoring_seconds:.0f} of them in "
        f"the rounds\n  lm-eval on the whole grid, from samples: {before:,.0f} and {after:,.0f} s\n"
        f"  ratio {(before + after) / 2 / seconds:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--cache", type=Path, help="as given to `shotorder prepare`")
    parser.add_argument("--data", type=Path, default=Path("examples/data"), help="the example data")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--server",
        nargs=2,
        action="append",
        default=[],
        metavar=("ENGINE", "URL"),
        help="a running vllm or llama.cpp to time too",
    )
    given = parser.parse_args()
    by_command = {"command": whole_command, "scaling": scaling, "ray": on_ray}
    flags = ["--device", given.device, *(["--cache", str(given.cache)] if given.cache else [])]
    with tempfile.TemporaryDirectory() as name:
        for part in given.only:
            if part in by_command:
                by_command[part](Path(name), flags)
                continue
            from engines import compare, harness_estimate
            from generation import compare_writing, writing_memory

            from shotorder.backends.local.model import choose_device

            device = choose_device(given.device, None)
            if part in WRITTEN:
                study = write_written_study(part, Path(name), given.data.resolve())
            else:
                study = write_study(part, Path(name))
            opened = open_study(study, Access(given.cache))
            if part == "writing-memory":
                writing_memory(opened.plan(), device)
            elif part in WRITTEN:
                compare_writing(opened.plan(), device, dict(given.server))
            elif part == "search":
                searching(Path(name), flags, harness_estimate(opened.plan(), device))
            else:
                compare(opened.plan(), device, dict(given.server))


if __name__ == "__main__":
    try:
        main()
    except ShotorderError as error:
        sys.exit(str(error))
