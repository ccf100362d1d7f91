"""Which files and manifest keys a finished run has, given its plan."""

import re
from collections.abc import Iterator

from shotorder.errors import brief
from shotorder.store.formats import Manifest, Plan


def unplanned_claims(plan: Plan, manifest: Manifest) -> Iterator[str]:
    """What a complete manifest has that no run of `plan` writes, or lacks that every run does."""
    is_scored = plan.record_kind == "scored"
    is_served = is_scored and manifest.settings["engine"] in ("vllm", "llama.cpp")
    is_rounded = is_scored and plan.study.model.dtype != "float32"
    for key, is_due in (
        ("failure", False),
        ("engine", True),
        ("calls", not is_scored),
        ("verification", is_scored),
        ("server", is_served),
        ("noise", is_rounded and manifest.noise is not None),
        ("projection", manifest.smoke),
    ):
        is_there = getattr(manifest, key) is not None
        if is_there and not is_due:
            yield f"it has `{key}`, which no such run has"
        elif is_due and not is_there:
            yield f"it lacks `{key}`"
    folders = [use.folder for use in manifest.reserved_uses]
    if folders and not plan.reserved:
        yield "it has `reserved_uses`, but the plan reserves no item"
    if len(set(folders)) < len(folders):
        yield "`reserved_uses` names a folder twice"
    for folder in folders:
        if not re.fullmatch("confirm-[1-9][0-9]*", folder):
            yield f"`reserved_uses` names {brief(folder)}, which is no confirmation's folder"
