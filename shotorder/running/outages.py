"""The calls of one attempt that outlasted their retries. Nothing of them is saved."""

import threading
from collections import Counter

from shotorder.backends.interface import OutageError
from shotorder.errors import InputError
from shotorder.running.reply_log import CallKey
from shotorder.study.values import RowId

# So many prompts in a row, with no reply between them, mean that the endpoint is down.
_TOTAL_OUTAGE = 5


class Outages:
    def __init__(self) -> None:
        self._errors: dict[CallKey, OutageError] = {}
        self._streak: set[tuple[str, RowId]] = set()
        self._lock = threading.Lock()

    def __contains__(self, key: CallKey) -> bool:
        return key in self._errors

    def add(self, key: CallKey, error: OutageError) -> None:
        with self._lock:
            self._errors[key] = error
            self._streak.add((key.call, key.item))

    def end_streak(self) -> None:
        with self._lock:
            self._streak.clear()

    def refuse_total(self, concurrency: int) -> None:
        if len(self._streak) >= max(_TOTAL_OUTAGE, concurrency):
            if all(error.reply.failure == "http-429" for error in [*self._errors.values()]):
                raise self._error(
                    "The endpoint's rate limit doesn't lift, so the run stopped. Resume later, or "
                    "with a lower --concurrency"
                )
            raise self._error("The endpoint seems to be down, so the run stopped")

    def refuse_any(self) -> None:
        if self._errors:
            raise self._error("The run is incomplete, though all else is done")

    def _error(self, lead: str) -> InputError:
        with self._lock:
            errors = list(self._errors.values())
        counts = Counter(each.reply.failure for each in errors)
        kinds = ", ".join(f"{n:,} {why}" for why, n in counts.most_common())
        slow = " A slow model needs a longer --timeout." if "time-out" in counts else ""
        return InputError(
            f"{lead}. Calls that outlasted their retries: {kinds}. The last was {errors[-1]}.\n"
            "Resuming asks for them again. With --accept-outages, those that fail again count as "
            f"failed answers.{slow}"
        )
