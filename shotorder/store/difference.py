"""Name the first place at which two stored documents differ."""

from typing import Any

from shotorder.errors import brief


def difference(ours: Any, theirs: Any, place: str) -> str:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in {**ours, **theirs}:
            if ours.get(key) != theirs.get(key):
                return difference(ours.get(key), theirs.get(key), f"{place}.{key}")
    if isinstance(ours, list) and isinstance(theirs, list):
        for index, (one, other) in enumerate(zip(ours, theirs, strict=False)):
            if one != other:
                return difference(one, other, f"{place}[{index}]")
    return f"{place}: {brief(ours, 30)} against {brief(theirs, 30)}"
