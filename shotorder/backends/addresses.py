"""Which address, and which key, each judge of a panel gets."""

import re
from collections.abc import Sequence

from shotorder.backends.interface import Connection
from shotorder.errors import InputError, brief, suggest
from shotorder.study.schema import StudyConfig

KEY_VARIABLE = "OPENAI_API_KEY"
# An address has a colon before any equals sign.
_NAMED = re.compile(r"\s*([\w.-]+)\s*=(.*)", re.DOTALL)


def key_variable(judge: str | None) -> str:
    """The environment variable with the key for a judge's own address, or for the common one."""
    return KEY_VARIABLE + ("_" + re.sub(r"\W", "_", judge.upper()) if judge else "")


def addresses(connection: Connection, study: StudyConfig) -> dict[str | None, str | None]:
    """By judge, and under None for all who have none of their own, if there are such."""
    panel = [panellist.id for panellist in study.judge.panel] if study.judge else []
    by_judge: dict[str | None, str | None] = {}
    for judge, address in map(_split, connection.addresses):
        # Of two plain addresses the last counts, as with any other flag.
        if judge and judge in by_judge:
            raise InputError(f"--endpoint is given twice for {judge}; remove one")
        if judge and judge not in panel:
            hint = suggest(judge, panel) if panel else "Give the address alone."
            raise InputError(f"--endpoint: there is no judge {brief(judge)}. {hint}")
        by_judge[judge] = address
    _refuse_shared_keys([judge for judge in by_judge if judge])
    if not (panel and by_judge.keys() >= set(panel)):
        by_judge.setdefault(None, None)
    elif None in by_judge:
        raise InputError("Every judge has its own --endpoint, so remove the one with no judge")
    return by_judge


def _split(given: str) -> tuple[str | None, str]:
    named = _NAMED.fullmatch(given)
    return (named[1], named[2]) if named else (None, given)


def _refuse_shared_keys(judges: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for judge in judges:
        if (other := first.setdefault(key_variable(judge), judge)) != judge:
            raise InputError(
                f"The judges {other} and {judge} would both take their key from "
                f"{key_variable(judge)}; rename one"
            )
