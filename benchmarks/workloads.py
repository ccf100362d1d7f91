"""The studies that the benchmark times: the reference study, and variations on it."""

from pathlib import Path
from typing import Any

import yaml

from shotorder.study.load import REFERENCE_STUDY

_FOUR_SHOTS = {"sets": 1, "shots": 4, "select": "balanced", "seed": 95, "block_tokens": 42}
_ONE_SET: dict[str, Any] = {"examples": _FOUR_SHOTS, "zero_shot": False}
CHANGES: dict[str, dict[str, Any]] = {
    "reference": {},
    "16-shot": _ONE_SET | {"examples": _FOUR_SHOTS | {"shots": 16}},
    "base": _ONE_SET | {"orders": 2},
    "10x items": _ONE_SET | {"orders": 2, "items": {"count": 640, "seed": 88}},
    "10x orders": _ONE_SET | {"orders": 20},
    "long": _ONE_SET | {"orders": "all", "items": {"count": 160, "seed": 88}},
    "search": {
        "examples": {"sets": 21, "shots": 4, "select": "balanced"},
        "orders": "all",
        "items": {"count": 100, "reserve": 100, "seed": 88},
    },
}


def write_study(name: str, folder: Path) -> Path:
    study = yaml.safe_load(REFERENCE_STUDY.read_text()) | CHANGES[name] | {"name": name}
    del study["model"]["attention"], study["model"]["max_tokens"], study["budget"]
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(study, sort_keys=False))
    return path
