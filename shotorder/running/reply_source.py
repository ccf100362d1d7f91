"""Get the reply to one prompt or repair, and save it before anything is made of it."""

import json
import threading

from shotorder.backends.interface import Reply, Sampling
from shotorder.design.cases import Case
from shotorder.errors import StoredFileError
from shotorder.hashing import hash_rank, sha256_text
from shotorder.prompts.encoding import repair_request, stops
from shotorder.prompts.request import Request
from shotorder.running.earlier import reply_sha256, setup_of
from shotorder.running.ledger import Ledger
from shotorder.running.method import Job
from shotorder.running.reply_checks import SameModel, refuse_thinking, thinking_switch
from shotorder.running.reply_log import CallKey, ReplyLog
from shotorder.running.reused_replies import EarlierReplies
from shotorder.store.folder import REPLIES, REQUESTS
from shotorder.store.reuse import SavedRequest
from shotorder.study.generation import Generation
from shotorder.study.request import restored

# Each earlier reply to a prompt, with the repair prompt that followed it.
Repairs = list[tuple[str, str]]


def _own_words(case: Case) -> str:
    """The prompt without the marks that a chat template adds."""
    return " ".join(message["content"] for message in case.request.messages or [])


class ReplySource:
    def __init__(self, job: Job, settings: Generation) -> None:
        private, plan = job.attempt.private, job.experiment.plan
        if private is None:
            raise StoredFileError("The manifest names no private folder for the replies")
        self._encoder, self._executor = job.experiment.encoder, job.executor
        self._settings, self._lock = settings, threading.Lock()
        self.log = ReplyLog(private / REPLIES)
        panel = plan.study.judge.panel if plan.study.judge else []
        self._models: dict[str | None, str | None] = {each.id: each.model for each in panel}
        sent = plan.study.model_copy(update={"generation": restored(settings, job.private_request)})
        self._setup = setup_of(plan, job.attempt.manifest.settings, sent)
        del self._setup["generation.request_sha256"]
        self._thinking_switch = thinking_switch(plan.study)
        saved, self._same_model = self.log.saved, SameModel(plan)
        for key, reply in saved.items():
            self._same_model.check(key.call, reply)
        self._earlier = EarlierReplies(job.reuse, saved, plan) if job.reuse else None
        self._requests = Ledger(private / REQUESTS, SavedRequest, lambda x: x.key in saved)

    def get(self, case: Case, key: CallKey, repairs: Repairs, may_call: bool) -> Reply | None:
        """The saved reply, or an earlier run's, or the model's.

        None if that takes a call and none is allowed.
        """
        if key in self.log.saved or not (may_call or self._earlier):
            return self.log.saved.get(key)
        request, sampling = self._request(case, repairs), self._sampling(case, key)
        identity, reply = self._identity(case, key, request, sampling), None
        if not self._encoder.fits(request):
            reply = Reply("", "overlong")
        elif self._earlier:
            with self._lock:
                reply = self._earlier.take(key, identity)
        if reply is None and may_call:
            # One at a time, so that no reply depends on what was batched with it.
            reply = self._executor.generate([request], sampling)[0]
        if reply is not None:
            self._same_model.check(key.call, reply)
            if self._thinking_switch:
                refuse_thinking(self._thinking_switch, _own_words(case), reply)
            self._save(key, identity, reply)
        return reply

    def _request(self, case: Case, repairs: Repairs) -> Request:
        if repairs:
            return repair_request(self._encoder.tokenizer, case.style, case.request, repairs)
        return case.request

    def _sampling(self, case: Case, key: CallKey) -> Sampling:
        return Sampling(
            self._settings.max_tokens,
            self._settings.temperature or 0,
            int.from_bytes(hash_rank(self._settings.seed, json.dumps(key))[:4]),
            *stops(self._encoder.tokenizer, case.style),
            model=self._models.get(case.condition.judge),
            judge=case.condition.judge,
        )

    def _identity(self, case: Case, key: CallKey, request: Request, sampling: Sampling) -> str:
        """The hash of all that can change the reply, or that makes it a sample of its own."""
        parts: list[object] = [self._setup, case.condition.judge, sampling.model]
        parts += [key.repeat, key.attempt, self._encoder.fingerprint(request).hex()]
        # An endpoint is sent neither stops nor this seed.
        if self._encoder.tokenizer:
            seed = sampling.seed if sampling.temperature else None
            parts += [sorted(sampling.stop_tokens), sampling.stop_texts, seed]
        return sha256_text(json.dumps(parts, sort_keys=True))

    def _save(self, key: CallKey, identity: str, reply: Reply) -> None:
        note = SavedRequest(
            **key._asdict(), request_sha256=identity, reply_sha256=reply_sha256(reply)
        )
        with self._lock:
            self._requests.add([note])
        self.log.save(key, reply)
