"""Apply the chat template and tokenise each whole text, with none of the run's code."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from shotorder import limits
from shotorder.audit.log import digest
from shotorder.data.messages import Messages, text_of
from shotorder.data.model_files import ModelFiles
from shotorder.data.tools import Tool
from shotorder.store.formats import Tokenization

# Each message's role and content.
Turns = list[tuple[str, str]]


@dataclass(frozen=True)
class RebuiltPrompt:
    """Every list has an entry for each choice. A prompt for a reply has one."""

    contexts: list[str]
    continuations: list[str]
    context_tokens: list[list[int]]
    candidate_tokens: list[list[int]]
    has_clean_boundary: bool = True
    # Whether it was fitted to the chat template, in a way that lm-eval doesn't know.
    is_adapted: bool = False

    @property
    def texts(self) -> list[str]:
        return [a + b for a, b in zip(self.contexts, self.continuations, strict=True)]

    @property
    def sequences(self) -> list[tuple[list[int], list[int]]]:
        return list(zip(self.context_tokens, self.candidate_tokens, strict=True))

    @property
    def length(self) -> int:
        """Count the tokens of the prompt with its longest choice."""
        return max(len(context) + len(candidate) for context, candidate in self.sequences)


class WholeTextTokenizer:
    """A hosted model has no tokens that we know, so its lists of tokens are empty."""

    def __init__(self, files: ModelFiles) -> None:
        self._files, self._prompt, self._model = files, files.study.prompt, files.study.model
        self._tokenizer = None if self._model.hosted else files.load_tokenizer()

    @cached_property
    def tokenization(self) -> Tokenization:
        tokenizer, chat = self._tokenizer, self._prompt.chat
        if tokenizer is None:
            return Tokenization(start_tokens=[], max_tokens=0)
        start_tokens = [tokenizer.bos_token_id] if self._model.bos == "always" else []
        if self._model.bos == "auto" and not chat:
            with_start = tokenizer.encode("a")
            start_tokens = with_start[: with_start.index(self.encode("a")[0])]
        config = self._files.causal_config().get_text_config()
        keys = ("n_positions", "max_position_embeddings", "n_ctx", "max_seq_len")
        lengths = [self._model.max_tokens, *(getattr(config, key, None) for key in keys)]
        return Tokenization(
            start_tokens=start_tokens,
            max_tokens=next(filter(None, lengths), limits.DEFAULT_MAX_TOKENS),
            chat_template_sha256=digest(tokenizer.get_chat_template()) if chat else None,
        )

    def encode(self, text: str) -> list[int]:
        if self._tokenizer is None:
            return []
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def for_reply(self, text: str) -> RebuiltPrompt:
        return RebuiltPrompt([text], [""], [self._started(self.encode(text))], [[]])

    def for_scoring(
        self, contexts: list[str], continuations: list[str], is_adapted: bool = False
    ) -> RebuiltPrompt:
        heads = {context: self.encode(context) for context in set(contexts)}
        started = {context: self._started(head) for context, head in heads.items()}
        tails, is_clean = [], True
        for context, continuation in zip(contexts, continuations, strict=True):
            head, whole = heads[context], self.encode(context + continuation)
            is_clean &= len(whole) > len(head) and whole[: len(head)] == head
            tails.append(whole[len(head) :])
        fronts = [started[context] for context in contexts]
        return RebuiltPrompt(contexts, continuations, fronts, tails, is_clean, is_adapted)

    def for_chat(
        self, messages: Messages, request: dict[str, Any], answers: list[str] | None
    ) -> RebuiltPrompt:
        """`answers` are None where the model writes."""
        if self._tokenizer is None:
            whole: dict[str, Any] = {"messages": messages}
            for name, value in request.items():
                hashed = digest(json.dumps(value, sort_keys=True, default=str))
                whole |= {name: value} if name == "tools" else {f"{name}_sha256": hashed}
            return self.for_reply(json.dumps(whole if request else messages))
        turns, tools = [(x["role"], text_of(x)) for x in messages], request.get("tools", ())
        moves_system = turns[0][0] == "system" and not self._has_system_role
        if moves_system:
            turns = [("user", f"{turns[0][1]}\n\n{turns[1][1]}"), *turns[2:]]
        context, continuations = self._templated(turns, tools=tools), answers
        if answers is None:
            return self.for_reply(context)
        if self._prompt.adapt_to_template is not False:
            text, context, (lead, trims) = context, context.rstrip(" "), self._answer_form
            lead = text[len(context) :] + lead
            continuations = [lead + (answer.strip() if trims else answer) for answer in answers]
        is_adapted = moves_system or continuations != answers
        return self.for_scoring([context] * len(answers), continuations or [], is_adapted)

    def _started(self, tokens: list[int]) -> list[int]:
        start = self.tokenization.start_tokens
        return tokens if tokens[: len(start)] == start else start + tokens

    def _templated(
        self, turns: Turns, asks_for_reply: bool = True, tools: Sequence[Tool] = ()
    ) -> str:
        """Empty if the chat template refuses them."""
        messages = [{"role": role, "content": content} for role, content in turns]
        options: dict[str, Any] = {
            **(self._prompt.chat_options or {}),
            "add_generation_prompt": asks_for_reply,
        }
        options |= {"tools": list(tools)} if tools else {}
        try:
            apply = self._tokenizer and self._tokenizer.apply_chat_template
            return str(apply(messages, tokenize=False, **options)) if apply else ""
        except (TemplateError, TypeError, ValueError):
            return ""

    @cached_property
    def _has_system_role(self) -> bool:
        if self._prompt.adapt_to_template is False:
            return True
        return "@system@" in self._templated([("system", "@system@"), ("user", "?")])

    @cached_property
    def _answer_form(self) -> tuple[str, bool]:
        """What the template writes between its generation prompt and an answer, and if it trims."""
        asked = self._templated([("user", "@user@")]).split("@user@")[-1]
        tight, padded = (
            self._templated([("user", "@user@"), ("assistant", answer)], asks_for_reply=False)
            for answer in ("@answer@", " @answer@ ")
        )
        if "@answer@" not in tight:
            return "", False
        between = tight.split("@user@")[-1].split("@answer@")[0]
        return between.removeprefix(asked) if between.startswith(asked) else "", tight == padded
