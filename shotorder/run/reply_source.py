"""Get the reply to one prompt or repair, and save it before anything is made of it."""

import json
import threading
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from shotorder.backends.chat_request import settings_of
from shotorder.backends.interface import Call, Reply, Sampling
from shotorder.data.messages import text_of
from shotorder.errors import InputError, StoredFileError, brief
from shotorder.hashing import hash_rank, sha256_text
from shotorder.plan.experiment import Case
from shotorder.prompt.encoding import repair_request, stops
from shotorder.prompt.prompt import Request
from shotorder.prompt.thinking import has_thinking
from shotorder.run.method import Job
from shotorder.run.reply_log import CallKey, ReplyLog
from shotorder.run.reuse import Ledger, Reuse, reply_sha256, setup_of
from shotorder.store.documents import ReusedReply, SavedRequest
from shotorder.store.folder import REPLIES, REQUESTS
from shotorder.store.formats import Plan
from shotorder.study.generation import Generation
from shotorder.study.request import restored
from shotorder.study.schema import StudyConfig

# The values with which a request, or a chat template's options, turn thinking off.
_THINKING_OFF: dict[str, Any] = {
    "chat_template_kwargs.enable_thinking": False,
    "chat_template_kwargs.thinking": False,
    "enable_thinking": False,
    "think": False,
    "thinking.type": "disabled",
    "reasoning.enabled": False,
    "reasoning.effort": "none",
    "reasoning_effort": "none",
}
# Each earlier reply to a prompt, with the repair prompt that followed it.
Repairs = list[tuple[str, str]]


class Ask(NamedTuple):
    case: Case
    key: CallKey
    repairs: Repairs
    may_call: bool


class EarlierReplies:
    """A reply is one sample. Two calls that shared it would hide the noise between them."""

    def __init__(self, reuse: Reuse, saved: Container[CallKey], plan: Plan) -> None:
        self._ledger = Ledger(
            reuse.ledger, ReusedReply, lambda reused_reply: reused_reply.key in saved
        )
        taken = {reused_reply.from_key for reused_reply in self._ledger}
        replies = reuse.earlier.replies if reuse.earlier else {}
        self._unused = {
            request: {key: reply for key, reply in by_key.items() if key not in taken}
            for request, by_key in replies.items()
        }
        # Without a request's hash, a reply serves only the same call of the same plan.
        is_same_plan = reuse.earlier and reuse.earlier.has_prompts_of(plan)
        self._unhashed = self._unused.get(None, {}) if is_same_plan else {}

    def take(self, key: CallKey, request_sha256: str) -> Reply | None:
        """The reply to the same request: the same call's if there is one, or else another's."""
        unused = self._unhashed if key in self._unhashed else self._unused.get(request_sha256)
        if not unused:
            return None
        origin, reply = (key, unused.pop(key)) if key in unused else unused.popitem()
        note = ReusedReply(**key._asdict(), from_call=origin.call, from_item=origin.item)
        self._ledger.add([note])
        return reply


class SameModel:
    """Each judge's replies must come from one model and one provider. Threads may share it."""

    def __init__(self, plan: Plan) -> None:
        panel = plan.study.judge.panel if plan.study.judge else []
        models = {judge.id: judge.model for judge in panel}
        # By the name of a call: its judge, and the model that is asked for.
        self._asked = {
            condition.name: (
                condition.judge,
                models.get(condition.judge or "") or plan.study.model.id,
            )
            for condition in plan.conditions
        }
        self._models: dict[str | None, str] = {}
        self._providers: dict[str | None, str] = {}
        self._asked_for: dict[str, str] = {}
        self._lock = threading.Lock()

    def check(self, call: str, reply: Reply) -> None:
        judge, asked = self._asked.get(call, (None, ""))
        with self._lock:
            if reply.model:
                self._check_model(judge, asked, reply.model)
            if reply.provider:
                self._check_provider(judge, reply.provider)

    def _check_model(self, judge: str | None, asked: str, model: str) -> None:
        if (first := self._models.setdefault(judge, model)) != model:
            raise InputError(
                f"The model that answers for {brief(asked)} changed from {brief(first)} to "
                f"{brief(model)}. The difference could pass for an effect of the prompt, so the "
                "reply was discarded. Name one fixed version of the model in the study, and run "
                f"it into a new folder. This run can go on only if {brief(first)} answers again."
            )
        if (other := self._asked_for.setdefault(model, asked)) != asked:
            raise InputError(
                f"The panel asks for the models {brief(other)} and {brief(asked)}, but "
                f"{brief(model)} answers for both. Give each judge a server that has its model, "
                "with --endpoint JUDGE=URL, and run the study into a new folder."
            )

    def _check_provider(self, judge: str | None, provider: str) -> None:
        if (first := self._providers.setdefault(judge, provider)) != provider:
            raise InputError(
                f"The provider that answers changed from {brief(first)} to {brief(provider)}. The "
                "difference could pass for an effect of the prompt, so the reply was discarded. "
                "Pin one provider, and run the study into a new folder:\n"
                f"  generation: {{request: {{provider: {{order: [{brief(first)}], "
                "allow_fallbacks: false}}}"
            )


def _thinking_switch(study: StudyConfig) -> str | None:
    """The setting with which the study turns thinking off, if it does."""
    request = settings_of(study).request or {}
    for path, off in _THINKING_OFF.items():
        value: Any = request
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value == off:
            return f"{path.removeprefix('chat_template_kwargs.')}: {str(off).lower()}"
    return None


def _refuse_thinking(switch: str, prompt: str, reply: Reply) -> None:
    if reply.has_thinking or has_thinking(reply.text, prompt):
        raise InputError(
            f"The study sets `{switch}`, but the reply has thinking in it, so the server or "
            "the chat template ignored that setting. The reply was discarded. Turn thinking off "
            "in a way that this model heeds, or remove the setting, and run the study into a new "
            "folder."
        )


def _prompt_words(case: Case) -> str:
    """The prompt without the marks that a chat template adds."""
    return " ".join(map(text_of, case.request.messages or []))


class ReplySource:
    def __init__(self, job: Job, settings: Generation) -> None:
        private, plan = job.attempt.private, job.experiment.plan
        if private is None:
            raise StoredFileError("The manifest names no private folder for the replies")
        self._encoder, self._executor = job.experiment.encoder, job.executor
        self._settings, self._lock = settings, threading.Lock()
        self.log = ReplyLog(private / REPLIES)
        panel = plan.study.judge.panel if plan.study.judge else []
        self._models: dict[str | None, str | None] = {
            panellist.id: panellist.model for panellist in panel
        }
        sent = plan.study.model_copy(update={"generation": restored(settings, job.private_request)})
        self._setup = setup_of(plan, job.attempt.manifest.settings, sent)
        del self._setup["generation.request_sha256"]
        self._thinking_switch = _thinking_switch(plan.study)
        saved, self._same_model = self.log.saved, SameModel(plan)
        for key, reply in saved.items():
            self._same_model.check(key.call, reply)
        self._earlier = EarlierReplies(job.reuse, saved, plan) if job.reuse else None
        self._requests = Ledger(
            private / REQUESTS, SavedRequest, lambda saved_request: saved_request.key in saved
        )

    def get(self, asks: Sequence[Ask]) -> Iterator[tuple[int, Reply | None]]:
        """Yield each index with the saved reply, or an earlier run's, or the model's.

        The reply is None if that takes a call and none is allowed.
        """
        calls: list[Call] = []
        called: list[tuple[int, str]] = []
        for index, (case, key, repairs, may_call) in enumerate(asks):
            if key in self.log.saved or not (may_call or self._earlier):
                yield index, self.log.saved.get(key)
                continue
            request, sampling = self._request(case, repairs), self._sampling(case, key)
            identity, reply = self._identity(case, key, request, sampling), None
            if not self._encoder.fits(request):
                reply = Reply("", "overlong")
            elif self._earlier:
                with self._lock:
                    reply = self._earlier.take(key, identity)
            if reply is None and may_call:
                calls.append((request, sampling))
                called.append((index, identity))
            else:
                yield index, reply and self._accepted(asks[index], identity, reply)
        for number, reply in self._executor.generate(calls) if calls else ():
            index, identity = called[number]
            yield index, self._accepted(asks[index], identity, reply)

    def _accepted(self, ask: Ask, identity: str, reply: Reply) -> Reply:
        self._same_model.check(ask.key.call, reply)
        if self._thinking_switch:
            _refuse_thinking(self._thinking_switch, _prompt_words(ask.case), reply)
        self._save(ask.key, identity, reply)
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
