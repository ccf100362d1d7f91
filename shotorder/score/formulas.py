"""Compare formulas with math-verify.

Its time limits work only in a main thread, and replies are read in others. So it runs in a process
of its own, which answers one line of JSON with another.
"""

import atexit
import json
import subprocess
import sys
import threading
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

from shotorder import limits
from shotorder.errors import InputError, needs_extra

_LOCK = threading.Lock()


def check_installed() -> None:
    with needs_extra("math", "generation.match: math"):
        if not find_spec("math_verify"):
            raise ImportError


@lru_cache(maxsize=4096)
def equivalent(formula: str, labels: tuple[str, ...]) -> str | None:
    """Return the label that equals `formula`, or else its simplest form, if it has one."""
    with _LOCK:
        worker = _worker()
        print(json.dumps([formula, labels]), file=worker.stdin, flush=True)
        if not (line := worker.stdout.readline()):
            _worker.cache_clear()
            raise InputError("math-verify stopped while it compared two formulas")
    answer: str | None = json.loads(line)
    return answer


@cache
def _worker() -> Any:
    # -P keeps a module in the user's folder from hiding a library.
    command = [sys.executable, "-P", "-m", __name__]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    worker = subprocess.Popen(command, text=True, start_new_session=True, **pipes)
    atexit.register(worker.communicate)
    return worker


def _compare(formula: str, labels: list[str]) -> str | None:
    from math_verify import LatexExtractionConfig, parse, verify
    from math_verify.errors import TimeoutException
    from math_verify.utils import timeout
    from sympy import Expr, nsimplify, simplify

    seconds = limits.FORMULA_SECONDS

    def parsed(text: str) -> Any:
        config = [LatexExtractionConfig(boxed_match_priority=0)]
        return parse(f"\\boxed{{{text}}}", config, "no_fallback", parsing_timeout=seconds)

    def simplest(value: Any) -> str:
        return str(simplify(nsimplify(value, rational=True)) if isinstance(value, Expr) else value)

    if not (given := parsed(formula)):
        # Against a label that can't be parsed either, only the spelling counts.
        return None if any(map(parsed, labels)) else formula
    for label in labels:
        if verify(parsed(label), given, timeout_seconds=seconds):
            return label
    try:
        return f"= {timeout(seconds)(simplest)(given[0])}"
    except (Exception, TimeoutException):  # SymPy raises many kinds on a formula with no value.
        return f"= {formula}"


if __name__ == "__main__":
    for request in sys.stdin:
        print(json.dumps(_compare(*json.loads(request))), flush=True)
