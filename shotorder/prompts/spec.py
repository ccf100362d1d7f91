"""Assemble the exact text that the model reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shotorder.data.resources import Resources
from shotorder.data.rows import ExampleRow, Item
from shotorder.errors import InputError, brief
from shotorder.study.schema import Placement

Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Prompt:
    """A context and a continuation for each choice. Usually the contexts are all the same."""

    contexts: tuple[str, ...]
    continuations: tuple[str, ...]
    # Kept only where the model writes its reply, because a repair prompt adds to them.
    messages: Messages | None = None

    @property
    def text(self) -> str:
        return "\0".join(dict.fromkeys(self.contexts))


class Prompter:
    def __init__(self, resources: Resources, apply_chat: Callable[[Messages], str]) -> None:
        self._resources, self._apply_chat = resources, apply_chat
        self._settings = resources.study.prompt
        source = resources.task or self._settings
        self._answer_separator = source.answer_separator
        self._gap = source.example_separator

    def block(self, example: ExampleRow) -> str:
        """The text that `examples.block_tokens` measures. A reason is no part of it."""
        return example.question + example.separator + example.answer + self._gap

    def build(
        self, item: Item, examples: Sequence[ExampleRow], placement: Placement | None
    ) -> Prompt:
        question = item.question
        if not examples and (bare := self._resources.bare_question):
            question = str(bare.read(item.row))
        instruction = self._settings.instruction
        if self._settings.chat:
            if item.ending is not None:
                raise InputError("This task's choices are contexts; set prompt.chat: false")
            system = self._join(instruction, item.preamble)
            messages = self._messages(system, examples, question, placement)
            if self._resources.study.generation:
                return Prompt((self._chat(messages),), ("",), messages)
            return Prompt((self._chat(messages),) * len(item.choices), item.choices)
        lead = self.lead(examples, item.preamble)
        if self._resources.study.generation:
            return Prompt((lead + question,), ("",))
        if item.ending is None:
            pairs = [(lead + question, self._answer_separator + each) for each in item.choices]
        else:
            pairs = [(lead + each, self._answer_separator + item.ending) for each in item.choices]
        if self._resources.task:
            # A benchmark keeps lm-eval's boundary, where trailing white space is scored.
            pairs = [(kept := text.rstrip(), text[len(kept) :] + rest) for text, rest in pairs]
        contexts, continuations = zip(*pairs, strict=True)
        return Prompt(contexts, continuations)

    def lead(self, examples: Sequence[ExampleRow], preamble: str = "") -> str:
        """Everything before the item, without a chat template."""
        instruction = self._settings.instruction
        shown = "".join(self._shown(example) + self._gap for example in examples)
        return (instruction + self._gap if instruction else "") + preamble + shown

    def _reply(self, example: ExampleRow) -> str:
        reason = self._settings.reason_separator + example.reason if example.reason else ""
        return example.answer + reason

    def _shown(self, example: ExampleRow) -> str:
        return example.question + example.separator + self._reply(example)

    def _join(self, *parts: str | None) -> str:
        return self._gap.join(filter(None, parts))

    def _messages(
        self, system: str, examples: Sequence[ExampleRow], query: str, placement: Placement | None
    ) -> Messages:
        block = self._gap.join(map(self._shown, examples))
        turns = []
        if placement == "system-start":
            system = self._join(block, system)
        elif placement == "system-end":
            system = self._join(system, block)
        elif placement == "user-start":
            query = self._join(block, query)
        elif placement == "user-end":
            query = self._join(query, block)
        else:
            for example in examples:
                turns += [("user", example.question), ("assistant", self._reply(example))]
        turns = ([("system", system)] if system else []) + turns + [("user", query)]
        return [{"role": role, "content": content} for role, content in turns]

    def _chat(self, messages: Messages) -> str:
        text = self._apply_chat(messages)
        for message in [] if self._resources.study.model.hosted else messages:
            role, content = message["role"], message["content"]
            if content.strip() not in text:
                raise InputError(
                    f"The model's chat template drops or changes the {role} message "
                    f"{brief(content, 40)}. Use another placement, or prompt.chat: false."
                )
        return text
