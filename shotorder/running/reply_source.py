"""Get the reply to one prompt or repair, and save it before anything is made of it."""

import json

from shotorder.backends.interface import Reply, Sampling
from shotorder.design.cases import Case
from shotorder.errors import StoredFileError
from shotorder.hashing import hash_rank
from shotorder.running.method import Job
from shotorder.running.reply_log import CallKey, ReplyLog
from shotorder.store.folder import REPLIES
from shotorder.study.schema import Generation

# Each earlier reply to a prompt, with the repair prompt that followed it.
Repairs = list[tuple[str, str]]


class ReplySource:
    def __init__(self, job: Job, settings: Generation) -> None:
        if job.attempt.private is None:
            raise StoredFileError("The manifest names no private folder for the replies")
        self._encoder, self._executor = job.experiment.encoder, job.executor
        self._settings, plan = settings, job.experiment.plan
        self.log = ReplyLog(job.attempt.private / REPLIES, plan.format)
        panel = plan.study.judge.panel if plan.study.judge else []
        self._models: dict[str | None, str | None] = {each.id: each.model for each in panel}

    def get(self, case: Case, key: CallKey, repairs: Repairs, may_call: bool) -> Reply | None:
        """The saved reply, or else the model's. None if that takes a call and none is allowed."""
        if key not in self.log.saved and may_call:
            self.log.save(key, self._call(case, key, repairs))
        return self.log.saved.get(key)

    def _call(self, case: Case, key: CallKey, repairs: Repairs) -> Reply:
        encoder, settings, request = self._encoder, self._settings, case.request
        if repairs:
            request = encoder.rules.repair_request(encoder.tokenizer, case.style, request, repairs)
        if not encoder.fits(request):
            return Reply("", "overlong")
        sampling = Sampling(
            settings.max_tokens,
            settings.temperature or 0,
            int.from_bytes(hash_rank(settings.seed, json.dumps(key))[:4]),
            *encoder.rules.stops(encoder.tokenizer, case.style),
            model=self._models.get(case.condition.judge),
        )
        # One at a time, so that no reply depends on what was batched with it.
        return self._executor.generate([request], sampling)[0]
