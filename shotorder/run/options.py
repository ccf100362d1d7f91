"""How a study is run. None of this can change a prompt."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shotorder.backends.interface import Ability, Backend, Connection, Money, Runtime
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
    # An earlier run, to take identical scores and replies from.
    reuse: Path | None = None
    float32_check: bool = True
    # What the command line says of money, and what holds if neither it nor the study does.
    money: Money = field(default_factory=Money)
    inherited: Money = field(default_factory=Money)

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.device, self.threads, self.connection)

    def for_backend(self, backend: Backend, ability: Ability) -> "Options":
        """These options, if none would be accepted and then ignored."""
        scores, is_local = ability == "score", backend.loads_weights
        verifies = "verify" in backend.abilities
        for flag, is_given, is_used, purpose in (
            ("--engine", self.engine, scores, "likelihoods"),
            ("--verify", self.verify, scores, "likelihoods"),
            ("--verify", self.verify, verifies, "an engine that lm-eval can check"),
            ("--no-float32-check", not self.float32_check, scores, "likelihoods"),
            ("--ray", self.ray, is_local, "a local model"),
            ("--threads", self.threads, is_local or verifies, "a local model"),
            ("--device", self.device != "cpu", is_local or verifies, "a local model"),
            ("--workers", self.workers, self.ray, "--ray"),
            ("--ray", self.ray, not self.smoke, "a full run"),
            ("--reuse", self.reuse, not self.smoke, "a full run, as a smoke run measures cost"),
            # Nothing pins what a server holds, so two runs' scores may not be of one model.
            ("--reuse", self.reuse, is_local or not scores, "local scores and written replies"),
            (
                "Each endpoint option",
                self.connection != Connection(),
                not is_local,
                "a study with model.hosted: true, or --engine vllm or llama.cpp",
            ),
            ("--accept-outages", self.connection.accept_outages, not scores, "written replies"),
        ):
            if is_given and not is_used:
                raise InputError(f"{flag} is for {purpose}; remove it")
        return replace(self, verify="none") if scores and not verifies else self

    def settings(self, study: StudyConfig) -> dict[str, Any]:
        """What a plan leaves out of the study, with the command line's values in their place."""
        given = {"engine": self.engine, "verify": self.verify}
        settings = study.scoring.model_dump() | {k: v for k, v in given.items() if v is not None}
        scoring = parse_section(Scoring, settings, "option")
        kept = scoring.model_dump(include=RUN_SETTINGS["scoring"] - {"float32_check"})
        is_off = scoring.float32_check is False or not self.float32_check
        return (
            kept
            | {"attention": study.model.attention}
            | ({"float32_check": False} if is_off else {})
        )


class Observer:
    """Hears how a run is going. The command line draws it; the default ignores it."""

    def stage(self, name: str, total: int | None = None) -> None:
        """A named step begins."""

    def note(self, text: str) -> None:
        """Something that the user should know now."""

    def advance(self, name: str, steps: int = 1) -> None:
        """A step that has a total has come further."""
