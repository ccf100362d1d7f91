"""What every kind of run ends with. The terminal, the report and `analysis.json` all show it."""

from dataclasses import dataclass, field

from shotorder.store.formats import Manifest, Plan

# In a stored command, this stands for the run's folder, which may be moved.
RUN = "RUN"


@dataclass(frozen=True)
class Finding:
    """The fields are the keys of `findings` in `analysis.json`."""

    # The answer, and then the figures that show it.
    real: list[str]
    # Other clear results.
    also: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    # The command to run next, if there is one.
    next: list[str] = field(default_factory=list)
    # For the report, and for --verbose.
    evidence: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Advice:
    sentences: list[str]
    # The next command's name and options.
    verb: str | None = None
    options: str = ""

    def commands(self, plan: Plan, manifest: Manifest) -> list[str]:
        """Add what the command needs in order to reach the model."""
        if not self.verb:
            return []
        study, words = plan.study, ["shotorder", self.verb, RUN, self.options]
        if self.verb == "export":
            words.append("--out prompt")
        if self.verb == "confirm":
            is_remote = manifest.server or study.model.is_remote
            words.append("--endpoint URL" if is_remote else "")
            words.append("--allow-code" if study.model.python or study.python_metric else "")
        return [" ".join(filter(None, words))]
