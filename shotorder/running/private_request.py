"""Get the fields of `generation.request` that a plan has only a hash of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shotorder.errors import InputError
from shotorder.store.folder import MANIFEST, RunFolder
from shotorder.study.load import read_study
from shotorder.study.request import fields_sha256, private_fields
from shotorder.study.schema import StudyConfig

_REMEDY = (
    "Name the study file that the run began with: as the argument of `run` or `search`, or with "
    "--study for `confirm` and `check`."
)


@dataclass(frozen=True)
class PrivateRequest:
    study_file: Path | None = None
    # Empty unless the study was just read.
    fields: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of_run(cls, run: RunFolder, study_file: Path | None = None) -> "PrivateRequest":
        """`study_file` replaces the one that the run's manifest names."""
        name = run.manifest().study_file if (run.path / MANIFEST).is_file() else None
        return cls(study_file or ((run.path / name).resolve() if name else None))

    def read(self, study: StudyConfig) -> Mapping[str, Any]:
        """The fields that the plan's `study` has the hash of."""
        pinned = study.reply_settings.request_sha256
        if not pinned or fields_sha256(self.fields) == pinned:
            return self.fields
        if not (self.study_file and self.study_file.is_file()):
            missing = f"{self.study_file} is gone" if self.study_file else "no study file is known"
            raise InputError(
                "The plan has only a hash of some fields of generation.request, and "
                f"{missing}. {_REMEDY}"
            )
        fields = private_fields(read_study(self.study_file))
        if fields_sha256(fields) != pinned:
            raise InputError(
                f"generation.request in {self.study_file} isn't what the plan has a hash of. "
                f"{_REMEDY}"
            )
        return fields
