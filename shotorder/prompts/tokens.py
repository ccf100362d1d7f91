"""Turn prompts into tokens. This is the one place that owns the context/candidate boundary."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from shotorder import limits
from shotorder.data.resources import Resources
from shotorder.errors import InputError, brief, first_line
from shotorder.hashing import sha256_text
from shotorder.prompts.spec import Messages, Prompt
from shotorder.store.formats import Tokenization

Tokens = NDArray[np.int32]
_LENGTH_KEYS = ("n_positions", "max_position_embeddings", "n_ctx", "max_seq_len")
_CAUSAL = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


@dataclass(frozen=True)
class Candidate:
    """Context and continuation as one sequence, of which the last `scored` tokens count."""

    tokens: Tokens
    scored: int

    @property
    def targets(self) -> list[int]:
        return list(self.tokens[-self.scored :].tolist())


class Encoder:
    def __init__(self, resources: Resources) -> None:
        import transformers

        self._study = resources.study
        config = resources.load(transformers.AutoConfig)
        kinds = config.architectures or ["ForCausalLM"]
        if getattr(config, "is_encoder_decoder", False) or not kinds[0].endswith(_CAUSAL):
            raise InputError(
                f"model.id: {self._study.model.id} is a {kinds[0]}, not a causal model"
            )
        self._tokenizer = resources.load_tokenizer()
        chat = self._study.prompt.chat
        if chat and not self._tokenizer.chat_template:
            raise InputError(f"{self._study.model.id} has no chat template; set prompt.chat: false")
        self.tokenization = Tokenization(
            start_tokens=self._start_tokens(),
            max_tokens=self._max_tokens(config.get_text_config()),
            chat_template_sha256=sha256_text(self._tokenizer.get_chat_template()) if chat else None,
        )
        added = self._tokenizer.added_tokens_decoder.values()
        self.special_tokens = [token.content for token in added if token.special]
        self.stop_tokens = [
            n for n, token in self._tokenizer.added_tokens_decoder.items() if token.special
        ]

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
        own = next(filter(None, (getattr(config, key, None) for key in _LENGTH_KEYS)), None)
        wanted = self._study.model.max_tokens
        if wanted and own and wanted > own:
            raise InputError(f"model.max_tokens is {wanted}, but the model's limit is {own}")
        return wanted or own or limits.DEFAULT_MAX_TOKENS

    def apply_chat(self, messages: Messages) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages,
                    tokenize=False,
                    add_generation_prompt=True,
                )
            )
        except TemplateError as error:
            raise InputError(
                f"The model's chat template refuses these messages: {first_line(error)}\n"
                "Remove prompt.instruction, or use a placement outside the system message."
            ) from None

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self._tokenizer(
            list(texts), add_special_tokens=False, return_attention_mask=False
        )
        return list(encoded["input_ids"])

    def prompt_tokens(self, text: str) -> list[int]:
        """For text that the model is to continue."""
        tokens, start = self.encode([text])[0], self.tokenization.start_tokens
        return tokens if tokens[: len(start)] == start else start + tokens

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def count(self, text: str) -> int:
        return len(self.encode([text])[0])

    def candidates(self, prompt: Prompt) -> list[Candidate]:
        if self._study.generation:
            return [Candidate(np.array(self.prompt_tokens(prompt.text), np.int32), 0)]
        distinct = list(dict.fromkeys(prompt.contexts))
        pairs = list(zip(prompt.contexts, prompt.continuations, strict=True))
        encoded = self.encode(distinct + [context + rest for context, rest in pairs])
        contexts = dict(zip(distinct, encoded, strict=False))
        found = []
        for (text, rest), whole in zip(pairs, encoded[len(distinct) :], strict=True):
            context, start = contexts[text], self.tokenization.start_tokens
            if whole[: len(context)] != context or len(whole) == len(context):
                raise InputError(
                    f"a token spans the join of {brief(text[-15:])} and {brief(rest)}.\nChange "
                    "prompt.answer_separator (a space usually works), and end the template "
                    "without white space."
                )
            if context[: len(start)] == start:
                start = []
            if not start and not context:
                raise InputError("the prompt is empty; add text to it, or set model.bos: always")
            found.append(Candidate(np.array(start + whole, np.int32), len(whole) - len(context)))
        return found


class HostedEncoder(Encoder):
    """An endpoint takes messages, and keeps its template and tokens to itself."""

    def __init__(self, resources: Resources) -> None:
        self._study = resources.study
        self.tokenization = Tokenization(start_tokens=[], max_tokens=0)
        self.special_tokens, self.stop_tokens = [], []

    def apply_chat(self, messages: Messages) -> str:
        return json.dumps(messages)

    def prompt_tokens(self, text: str) -> list[int]:
        return []
