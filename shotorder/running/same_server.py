"""A run may go on through another server, but not with another model."""

from shotorder.backends.interface import drift_tolerance
from shotorder.errors import InputError
from shotorder.store.formats import ServerInfo


def same_server(earlier: ServerInfo | None, now: ServerInfo) -> ServerInfo:
    """What the manifest says from here on: the first attempt's server, with the larger noise."""
    if not earlier:
        return now
    # A noisy newcomer must not excuse itself, so only the earlier noise counts.
    tolerance = drift_tolerance(earlier.noise)
    gap = max(abs(a - b) for a, b in zip(earlier.fingerprint, now.fingerprint, strict=True))
    if gap > tolerance:
        raise InputError(
            f"The server has another model or other settings than when the run began with "
            f"{earlier.model}: the same prompts score up to {gap:.2g} per token apart, and the "
            f"tolerance is {tolerance:.2g}. Start it as it was."
        )
    noises = earlier.noise, now.noise
    noise = max(noises, key=lambda each: (each.changed_predictions, each.largest_gap))
    return earlier.model_copy(update={"noise": noise})
