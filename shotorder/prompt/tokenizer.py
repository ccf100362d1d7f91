"""A model's tokenizer, with the study's policy for start tokens and length."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from shotorder import limits
from shotorder.data.model_files import ModelFiles
from shotorder.data.tools import Tool
from shotorder.errors import InputError, first_line
from shotorder.hashing import sha256_text
from shotorder.prompt.pieces import PieceEncoder, TokenCuts
from shotorder.prompt.prompt import Messages
from shotorder.store.formats import Tokenization
from shotorder.study.values import as_list

_SYSTEM, _USER, _ANSWER = "system-text", "user-text", "answer-text"
_LENGTH_KEYS = ("n_positions", "max_position_embeddings", "n_ctx", "max_seq_len")


@dataclass(frozen=True)
class ChatForm:
    has_system_role: bool
    # What an assistant's turn has between the generation prompt and the answer, such as a space.
    lead: str
    trims_answers: bool
    # What follows the answer.
    closing: str
    # Whether a space that ends the generation prompt is scored with the answer's first word.
    moves_space: bool = True

    def split(self, text: str) -> tuple[str, str]:
        """The context in a finished prompt, and the rest, which goes before each answer."""
        context = text.rstrip(" ") if self.moves_space else text
        return context, text[len(context) :]

    def written(self, answer: str) -> str:
        return self.lead + (answer.strip() if self.trims_answers else answer)


def chat_form(apply: Callable[[Messages, bool], str]) -> ChatForm:
    """Find the form by trial. `apply` takes messages, and whether to add the generation prompt."""

    def written(*turns: tuple[str, str]) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            return apply(messages, turns[-1][0] == "user")
        except InputError:
            return ""

    question = ("user", _USER)
    prompt = written(question).partition(_USER)[2]
    turn, padded = (written(question, ("assistant", x)) for x in (_ANSWER, f" {_ANSWER} "))
    before, answer, closing = turn.partition(_USER)[2].partition(_ANSWER)
    return ChatForm(
        has_system_role=_SYSTEM in written(("system", _SYSTEM), question),
        lead=before[len(prompt) :] if answer and before.startswith(prompt) else "",
        trims_answers=bool(answer) and turn == padded,
        closing=closing,
    )


class Tokenizer:
    def __init__(self, files: ModelFiles) -> None:
        self._study, self._model = files.study, files
        config = files.causal_config()
        self._tokenizer = files.load_tokenizer()
        prompt, chat = self._study.prompt, self._study.prompt.chat
        if chat and not self._tokenizer.chat_template:
            remedy = "remove prompt.messages" if prompt.messages else "set prompt.chat: false"
            raise InputError(f"{self._study.model.id} has no chat template; {remedy}")
        for name in prompt.chat_options or {}:
            if name not in re.findall(r"\w+", self._tokenizer.get_chat_template()):
                raise InputError(f"prompt.chat_options: the chat template never reads {name!r}")
        self.tokenization = Tokenization(
            start_tokens=self._start_tokens(),
            max_tokens=self._max_tokens(config.get_text_config()),
            chat_template_sha256=sha256_text(self._tokenizer.get_chat_template()) if chat else None,
        )
        added = self._tokenizer.added_tokens_decoder
        self.special_tokens: dict[int, str] = {n: x.content for n, x in added.items() if x.special}
        self.pieces = PieceEncoder(self.encode, TokenCuts(self._tokenizer))

    def _start_tokens(self) -> list[int]:
        policy, tokenizer = self._study.model.bos, self._tokenizer
        if policy == "always":
            if tokenizer.bos_token_id is None:
                raise InputError("model.bos is always, but the tokenizer has no BOS token")
            return [tokenizer.bos_token_id]
        if policy == "never" or self._study.prompt.chat:
            return []
        text = tokenizer("a", return_special_tokens_mask=True)
        mask = [*text["special_tokens_mask"], 0]
        return list(text["input_ids"][: mask.index(0)])

    def _max_tokens(self, config: Any) -> int:
        model_limit = next(filter(None, (getattr(config, key, None) for key in _LENGTH_KEYS)), None)
        wanted = self._study.model.max_tokens
        if wanted and model_limit and wanted > model_limit:
            raise InputError(
                f"model.max_tokens is {wanted}, but the model's limit is {model_limit}"
            )
        return wanted or model_limit or limits.DEFAULT_MAX_TOKENS

    def apply_chat(
        self,
        messages: Messages,
        add_generation_prompt: bool = True,
        tools: list[Tool] | None = None,
    ) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages,
                    tokenize=False,
                    add_generation_prompt=add_generation_prompt,
                    **(self._study.prompt.chat_options or {}),
                    **({"tools": tools} if tools else {}),
                )
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(
                f"The model's chat template refuses these messages: {first_line(error)}"
            ) from None

    @cached_property
    def chat_form(self) -> ChatForm:
        form = chat_form(self.apply_chat)
        if self._study.prompt.adapt_to_template is False:
            return ChatForm(True, "", False, form.closing, moves_space=False)
        return form

    @cached_property
    def stop_tokens(self) -> list[int]:
        """List the tokens at which `transformers.generate` stops, and the one that ends a turn."""
        import transformers

        has_own = "generation_config.json" in (self._study.model.sha256 or {})
        config = self._model.load(
            transformers.GenerationConfig if has_own else transformers.AutoConfig
        )
        settings = config if has_own else config.get_text_config()
        tokens = [*as_list(getattr(settings, "eos_token_id", None)), self._tokenizer.eos_token_id]
        if self._study.prompt.chat:
            (closing,) = self.encode([self.chat_form.closing])
            tokens += [token for token in closing if token in self.special_tokens][:1]
        return [token for token in dict.fromkeys(tokens) if token is not None]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self._tokenizer(
            list(texts), add_special_tokens=False, return_attention_mask=False
        )
        return list(encoded["input_ids"])

    def missing_start(self, tokens: list[int]) -> list[int]:
        """What must go before `tokens`: the start tokens, unless the text already has them."""
        start = self.tokenization.start_tokens
        return [] if tokens[: len(start)] == start else start
