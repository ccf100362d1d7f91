"""Project a full run's time and memory from a smoke run."""

from shotorder.backends.interface import RunnerInfo
from shotorder.design.experiment import Experiment
from shotorder.running.budget import enforce
from shotorder.running.method import Method
from shotorder.store.formats import Manifest

SMOKE_ITEMS = 2


def project(
    method: Method, experiment: Experiment, smoke: Manifest, info: RunnerInfo, verified_tokens: int
) -> None:
    """Put the projection in the manifest, and hold it to the study's budget."""
    harness_seconds = smoke.verification.seconds if smoke.verification else 0
    # Starting, planning and loading happen once, whatever the number of items.
    fixed = max(0, smoke.total_seconds - smoke.scoring_seconds - harness_seconds)
    growing = method.project(experiment, smoke, info, verified_tokens)
    seconds = fixed + growing["scoring_seconds"] + growing["verifying_seconds"]
    smoke.projection = growing | {"fixed_seconds": fixed, "seconds": seconds}
    enforce(experiment.plan.study.budget, seconds, growing["memory_gib"], "The projected full run")
