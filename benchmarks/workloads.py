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
_GSM8K_FILES, _GSM8K = {"pool": "train", "items": "test"}, {"regex": "#### (.+)"}


def write_study(name: str, folder: Path) -> Path:
    study = yaml.safe_load(REFERENCE_STUDY.read_text()) | CHANGES[name] | {"name": name}
    del study["model"]["attention"], study["model"]["max_tokens"], study["budget"]
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(study, sort_keys=False))
    return path


def write_written_study(name: str, folder: Path, data: Path) -> Path:
    """`data` is the folder of the example data."""
    study: dict[str, Any] = {"name": name, "model": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    if name == "nq":
        documents = "{% for d in documents %}[{{loop.index}}] {{d.text}}\n{% endfor %}"
        study |= {
            "data": {"items": str(data / "nq-10docs" / "items.jsonl"), "label": "answers"},
            "prompt": {"template": documents + "Question: {{question}}?\nAnswer:"},
            "generation": {"match": "contains", "max_tokens": 32, "repairs": 0},
            "items": {"count": 8},
            "vary": {"order": {"documents": ["forward", {"shuffle": 3}]}},
        }
    else:
        files = {x: str(data / "gsm8k" / f"{y}.jsonl") for x, y in _GSM8K_FILES.items()}
        study |= {
            "data": files | {"label": "{{answer.split('#### ')[-1]}}"},
            "prompt": {"template": "Question: {{question}}\nAnswer:", "reply": "{{row.answer}}"},
            "generation": {"match": "number", "max_tokens": 96, "repairs": 0, "extract": _GSM8K},
            "items": {"count": 64 if name == "gsm8k" else 160},
            "examples": {"sets": 1, "shots": 3},
            "orders": 4,
            "zero_shot": False,
        }
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(study, sort_keys=False))
    return path
