"""What a manifest says about the software and hardware."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version

import psutil

from shotorder.running.budget import GIB
from shotorder.store.formats import Manifest, Plan

_PACKAGES = ("shotorder", "torch", "transformers", "tokenizers", "lm_eval", "datasets", "jinja2")


def new_manifest(plan: Plan, plan_sha256: str) -> Manifest:
    return Manifest(
        status="planned",
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        plan_sha256=plan_sha256,
        study_folder=None,
        versions={"python": platform.python_version()}
        | {each: version(each) for each in _PACKAGES},
        hardware={
            "system": platform.system(),
            "machine": platform.machine(),
            "cores": psutil.cpu_count(),
            "memory_gib": round(psutil.virtual_memory().total / GIB, 1),
        },
        budget=plan.study.budget.model_dump(),
    )
