"""How a study is run. None of this can change a prompt."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shotorder.backends.endpoint import Connection
from shotorder.errors import InputError
from shotorder.study.load import parse_section
from shotorder.study.schema import RUN_SETTINGS, Scoring, StudyConfig


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    private: Path | None = None
    smoke: bool = False
    engine: str | None = None
    verify: str | int | None = None
    threads: int | None = None
    device: str = "cpu"
    resume: bool = False
    ray: str | None = None
    workers: int | None = None
    connection: Connection = field(default_factory=Connection)

    def refuse_unused(self, study: StudyConfig) -> None:
        """No flag is accepted and then ignored."""
        self.settings(study)
        local = {"--ray": self.ray, "--threads": self.threads, "--device": self.device != "cpu"}
        for flags, is_unused, why in (
            ({"--engine": self.engine, "--verify": self.verify}, study.generation, "likelihoods"),
            (local, study.model.hosted, "a local model"),
            ({"--workers": self.workers}, not self.ray, "--ray"),
            ({"--ray": self.ray}, self.smoke, "a full run"),
            (
                {"Each endpoint option": self.connection != Connection()},
                not study.model.hosted,
                "a study with model.hosted: true",
            ),
        ):
            for flag in (flag for flag, value in flags.items() if value and is_unused):
                raise InputError(f"{flag} is for {why}; remove it")

    def settings(self, study: StudyConfig) -> dict[str, Any]:
        """What a plan leaves out of the study, with the command line's values in their place."""
        given = {"engine": self.engine, "verify": self.verify}
        settings = study.scoring.model_dump() | {k: v for k, v in given.items() if v is not None}
        scoring = parse_section(Scoring, settings, "option")
        return scoring.model_dump(include=RUN_SETTINGS["scoring"]) | {
            "attention": study.model.attention
        }


class Observer:
    """Hears how a run is going. The command line draws it; the default ignores it."""

    def stage(self, name: str, total: int | None = None) -> None:
        """A named step begins."""

    def note(self, text: str) -> None:
        """Something that the user should know now."""

    def advance(self, name: str, steps: int = 1) -> None:
        """A step that has a total has come further."""
