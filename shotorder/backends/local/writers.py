"""The two ways in which a local model writes: many replies at once, or one at a time."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from shotorder.backends.interface import SHARED_TOLERANCE, TYPE_TOLERANCES
from shotorder.backends.local.decoder import Decoder
from shotorder.backends.local.drafts import Draft, extend
from shotorder.backends.local.model import is_out_of_memory
from shotorder.backends.local.plain import Plain
from shotorder.backends.local.prefill import Prefill, checked_prefill, starting_from
from shotorder.backends.local.prefixes import LEAST_SAVED
from shotorder.backends.local.self_check import refuse_length_dependence
from shotorder.backends.local.shared import Shared
from shotorder.errors import first_line
from shotorder.prompt.prompt import Tokens

_CHECKED_STEPS, _CHECKED_LOGITS = 3, 8


class Writer(Protocol):
    path: str
    # How many drafts it should be given at once.
    batch: int

    def write(self, drafts: Sequence[Draft]) -> Iterator[int]:
        """Yield each draft's index as it ends."""


class Together:
    path = "tree"

    def __init__(self, model: Any, *, tuned: bool = True) -> None:
        self.decoder, self.plain = Decoder(Shared(model, tuned=tuned)), Plain(model)
        # Waiting replies keep the slots full, and share the prefixes that are in memory.
        self.batch = 8 * self.decoder.most_replies

    def write(self, drafts: Sequence[Draft]) -> Iterator[int]:
        unreported = dict(enumerate(drafts))
        while unreported:
            try:
                for index in self._attempt(dict(unreported)):
                    del unreported[index]
                    yield index
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or self.decoder.most_replies == 1:
                    raise
                self.decoder.most_replies = max(1, min(self.decoder.most_replies, len(drafts)) // 2)
                self.decoder.shared.halve_chunk()
                for index in [index for index, draft in unreported.items() if draft.has_ended]:
                    del unreported[index]
                    yield index

    def _attempt(self, by_index: dict[int, Draft]) -> Iterator[int]:
        indices, drafts = list(by_index), list(by_index.values())

        def choose(active: list[int], logits: Any) -> list[int | None]:
            chosen = [drafts[n] for n in active]
            extend(chosen, logits, self.plain.next_logits)
            return [None if draft.has_ended else draft.written[-1] for draft in chosen]

        most_tokens = max(draft.settings.max_tokens for draft in drafts)
        ended = self.decoder.decode([draft.tokens for draft in drafts], most_tokens, choose)
        return map(indices.__getitem__, ended)


class OneAtATime:
    """Transformers' own loop, which every architecture supports."""

    path, batch = "plain", 1

    def __init__(self, model: Any, prefill: Prefill | None = None) -> None:
        self._model, self._prefill = model, prefill
        self.path = "cache" if prefill else "plain"
        # In 16 bits, a plain pass rounds as much as any other, so it can settle nothing.
        self._plainly = Plain(model).next_logits if model.dtype == torch.float32 else None

    def write(self, drafts: Sequence[Draft]) -> Iterator[int]:
        for index, draft in enumerate(drafts):
            # A model's own settings, such as a repetition penalty, are no part of the plan.
            self._model.generation_config = GenerationConfig(
                max_new_tokens=draft.settings.max_tokens, do_sample=False
            )
            cache = self._prefill.cache_of(draft.tokens) if self._prefill else None
            prompt = torch.tensor([draft.tokens.tolist()], device=self._model.device)
            with torch.inference_mode():
                self._model.generate(
                    prompt,
                    attention_mask=torch.ones_like(prompt),
                    logits_processor=LogitsProcessorList([partial(self._forced, draft)]),
                    stopping_criteria=StoppingCriteriaList([partial(_has_ended, draft)]),
                    **starting_from(cache),
                )
            yield index

    def _forced(self, draft: Draft, tokens: Any, logits: Any) -> Any:
        """Leave the draft's own choice as the only token."""
        extend([draft], logits, self._plainly)
        forced = torch.full_like(logits, -torch.inf)
        forced[0, draft.written[-1]] = 0
        return forced


def _has_ended(draft: Draft, tokens: Any, *_: Any, **__: Any) -> Any:
    return torch.tensor([draft.has_ended], device=tokens.device)


def fastest_writer(model: Any, longest: Tokens, dtype: str) -> tuple[Writer, dict[str, Any]]:
    """Return the first writer that gives this model's own logits, and notes for the manifest."""
    rejected, expected = {}, None
    for name, tuned in (("tuned tree", True), ("tree", False)):
        try:
            if dtype != "float32":
                raise NotImplementedError(f"in {dtype}, a batch would change the replies")
            # A repair makes a prompt longer, by no fixed amount.
            refuse_length_dependence(model, sys.maxsize)
            writer, sequences = Together(model, tuned=tuned), _sequences(longest)
            logits = _decoded(writer.decoder, sequences)
            expected = expected or [
                writer.plain.last_logits(x, _CHECKED_STEPS) for x in sequences[:2]
            ]
            gap = max(map(_gap, expected, logits))
        except Exception as error:  # An architecture can object in any way, and then goes without.
            rejected[name] = first_line(error)
            continue
        if gap <= SHARED_TOLERANCE:
            writer.decoder.tokens_computed = writer.plain.tokens_computed = 0
            return writer, {
                "gap": gap,
                "rejected": rejected,
                "kernels": writer.decoder.shared.kernels,
            }
        rejected[name] = f"differs from plain by {gap:.2g} per token"
    prefill, why_not = checked_prefill(
        model, longest, max(SHARED_TOLERANCE, TYPE_TOLERANCES[dtype])
    )
    return OneAtATime(model, prefill), {
        "rejected": rejected | ({} if prefill else {"cache": why_not})
    }


def _sequences(longest: Tokens) -> list[Tokens]:
    """Return two sequences to compare, and a third that shares nearly all of the first."""
    tokens = np.resize(longest, max(len(longest), 2 * _CHECKED_STEPS))
    tail = tokens[::-1][: 2 * _CHECKED_STEPS]
    branches = (min(at, len(tokens) - len(tail)) for at in (LEAST_SAVED // 2 + 1, len(tokens)))
    return [tokens, *(np.concatenate([tokens[:at], tail]) for at in branches)]


def _decoded(decoder: Decoder, sequences: list[Tokens]) -> list[Any]:
    """Have the decoder write each sequence's last tokens, and return the logits after those."""
    logits: list[list[Any]] = [[] for _ in sequences]

    def choose(active: list[int], rows: Any) -> list[int | None]:
        tokens: list[int | None] = []
        for index, row in zip(active, rows, strict=True):
            logits[index].append(row)
            left = _CHECKED_STEPS - len(logits[index])
            tokens.append(int(sequences[index][-left]) if left else None)
        return tokens

    prompts = [sequence[: 1 - _CHECKED_STEPS] for sequence in sequences]
    list(decoder.decode(prompts, _CHECKED_STEPS, choose))
    return list(map(torch.stack, logits))


def _gap(plain: Any, ours: Any) -> float:
    """Compare the log-probabilities of the likeliest tokens. NaN counts as the widest gap."""
    plain, ours = plain.log_softmax(-1), ours.log_softmax(-1)
    likeliest = plain.topk(min(_CHECKED_LOGITS, plain.shape[-1])).indices
    return float((plain - ours).gather(1, likeliest).abs().nan_to_num(torch.inf).max())
