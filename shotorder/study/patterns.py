"""A study's regular expressions, which a stranger may have written."""

import math
import re
from typing import Any

import regex

from shotorder import limits
from shotorder.errors import InputError, brief

_LEAST_COUNT = re.compile(r"\{\s*(\d+)")


def usable_pattern(pattern: str) -> str:
    """`pattern`, or a ValueError that says what is wrong with it."""
    # Compiling writes counted repeats out, and no time limit covers that.
    counts = [max(1, int(count)) for count in _LEAST_COUNT.findall(pattern)]
    if math.prod(counts) > limits.PATTERN_REPEATS:
        raise ValueError(f"its counts in braces multiply to over {limits.PATTERN_REPEATS:,}")
    if "\b" in pattern:
        raise ValueError("it holds a backspace; put a pattern with \\b in single quotes")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"{brief(pattern)} is no regular expression: {error}") from None
    return pattern


def last_match(pattern: str, text: str) -> Any:
    """The match object, or None."""
    try:
        found = list(regex.finditer(pattern, text, timeout=limits.PATTERN_SECONDS))
    except TimeoutError:
        # Calling the reply unreadable would make the result depend on the machine's speed.
        raise InputError(
            f"The regex {brief(pattern)} took over {limits.PATTERN_SECONDS} seconds on one reply. "
            "Simplify it; a repeat inside a repeat is the usual cause."
        ) from None
    return found[-1] if found else None
