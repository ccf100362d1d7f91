"""Test each remedy on the reserved items of the studies in examples/remedies.

docs/remedies.md gives the results. The studies need the example data.
"""

import argparse
import json
import runpy
import subprocess
import sys
from pathlib import Path

STUDIES = Path(__file__).parent.parent / "examples" / "remedies"
_VOTES = [["--vote", "1"], ["--vote", "3"], ["--vote", "5"]]
_CALIBRATED = ["--vote", "5", "--calibration", "batch"]
# A list of three passages has only three rotations, and written answers have no calibration.
TESTS = {
    "examples": [*_VOTES, _CALIBRATED],
    "options": [*_VOTES, _CALIBRATED],
    "documents": _VOTES[:2],
}


def shotorder(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "shotorder", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def measure(name: str, run: Path) -> None:
    shotorder("run", STUDIES / f"{name}.yaml", "--out", run)
    conditions = json.loads((run / "summary.json").read_text())["conditions"]
    given, best = next(iter(conditions)), max(conditions, key=lambda x: conditions[x]["accuracy"])
    print(f"{name}: the best fixed order is {best}")
    fixed = [["--choose", best, "--baseline", given]] if best != given else []
    for use, flags in enumerate([*TESTS[name], *fixed], 1):
        shotorder("confirm", run, *flags)
        analysis = json.loads((run / f"confirm-{use}" / "analysis.json").read_text())
        if vote := analysis.get("vote"):
            figures = vote["items"], vote["given_metric"], vote["metric"], vote["gain"]["p"]
        else:
            accuracies = (analysis["conditions"][x]["accuracy"] for x in (given, best))
            figures = analysis["items"], *accuracies, analysis["contrasts"][0]["p"]
        print("  {}: {} items, from {:.1%} to {:.1%}, p = {:.2g}".format(" ".join(flags), *figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder for the runs")
    parser.add_argument("--only", nargs="+", choices=TESTS, default=list(TESTS))
    given = parser.parse_args()
    runpy.run_path(str(STUDIES / "documents.py"), run_name="__main__")
    for name in given.only:
        measure(name, given.out / name)


if __name__ == "__main__":
    main()
