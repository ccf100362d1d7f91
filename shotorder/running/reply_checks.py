"""Stop a run whose replies don't come from the model and the settings that its plan states."""

import threading
from typing import Any

from shotorder.backends.chat_request import settings_of
from shotorder.backends.interface import Reply
from shotorder.errors import InputError, brief
from shotorder.prompts.thinking import has_thinking
from shotorder.store.formats import Plan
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


def thinking_switch(study: StudyConfig) -> str | None:
    """The setting with which the study turns thinking off, if it does."""
    request = settings_of(study).request or {}
    for path, off in _THINKING_OFF.items():
        value: Any = request
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value == off:
            return f"{path.removeprefix('chat_template_kwargs.')}: {str(off).lower()}"
    return None


def refuse_thinking(switch: str, prompt: str, reply: Reply) -> None:
    if reply.has_thinking or has_thinking(reply.text, prompt):
        raise InputError(
            f"The study sets `{switch}`, but the reply has thinking in it, so the server or "
            "the chat template ignored that setting. The reply was discarded. Turn thinking off "
            "in a way that this model heeds, or remove the setting, and run the study into a new "
            "folder."
        )
