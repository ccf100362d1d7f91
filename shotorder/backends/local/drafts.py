"""A reply while it is written: how its next token is chosen, and where it ends.

Every path chooses here. A near tie goes to the plain forward pass, and a sampled reply has its own
generator. So no reply depends on the path, or on the replies that are written beside it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from shotorder.backends.interface import SHARED_TOLERANCE, Reply, Sampling
from shotorder.prompt.encoding import stop_position
from shotorder.prompt.prompt import Tokens
from shotorder.prompt.thinking import closes_thinking, marks_thinking, opens_thinking

# Two logits can err in opposite directions.
NEAR_TIE = 2 * SHARED_TOLERANCE
# More than any mark that opens thinking has.
_OPENING_TOKENS = 32


class Draft:
    def __init__(self, prompt: Tokens, settings: Sampling, tokenizer: Any) -> None:
        self._prompt, self.settings, self._tokenizer = prompt, settings, tokenizer
        self.written: list[int] = []
        self.has_ended = False
        self._generator = torch.Generator().manual_seed(settings.seed)
        # Drawn once for the next token, even if running out of memory makes its step start again.
        self._noise: Any = None
        # A token has at least one byte, so a stop text that has just ended lies in so many.
        self._tail = 1 + max((len(text.encode()) for text in settings.stop_texts), default=0)

    @property
    def tokens(self) -> Tokens:
        return np.concatenate([self._prompt, np.array(self.written, np.int32)])

    @property
    def is_greedy(self) -> bool:
        return not self.settings.temperature and self.settings.repeatable is None

    def choose(self, logits: Any, plainly: Callable[[Tokens], Any] | None) -> int:
        """`plainly` gives the logits that settle a near tie."""
        if self._noise is None and (temperature := self.settings.temperature):
            # The largest logit after adding Gumbel noise is a sample from their softmax.
            draws = torch.empty(len(logits)).exponential_(generator=self._generator)
            self._noise = draws.log_().mul_(-temperature).to(logits.device)
        noise = 0 if self._noise is None else self._noise
        token, lead = self._best(logits, noise)
        return self._best(plainly(self.tokens), noise)[0] if plainly and lead < NEAR_TIE else token

    def _best(self, logits: Any, noise: Any) -> tuple[int, float]:
        """Return the token, and how far the logits could move before another would win."""
        logits, top_k = logits.float().clone(), self.settings.top_k
        logits[self._blocked()] = -torch.inf
        scores, lead = logits + noise, torch.inf
        if top_k and top_k < len(logits):
            *_, last, first_left_out = logits.topk(top_k + 1).values.tolist()
            scores[logits < last], lead = -torch.inf, last - first_left_out
        first, second = scores.topk(2).values.tolist()
        return int(scores.argmax()), min(lead, first - second)

    def _blocked(self) -> list[int]:
        """List the tokens that would repeat a trigram, if the settings forbid that."""
        if (repeatable := self.settings.repeatable) is None or len(tokens := self.tokens) < 3:
            return []
        follows = (tokens[:-2] == tokens[-2]) & (tokens[1:-1] == tokens[-1])
        return [token for token in tokens[2:][follows].tolist() if token not in repeatable]

    def add(self, token: int) -> None:
        settings = self.settings
        self.written.append(token)
        self._noise = None
        self.has_ended = token in settings.stop_tokens or len(self.written) >= settings.max_tokens
        if settings.stop_texts and not self.has_ended:
            tail = self._text(self.written[-self._tail :])
            if any(text in tail for text in settings.stop_texts):
                stop = stop_position(self._text(self.written), settings.stop_texts)
                self.has_ended = stop is not None

    def _text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def reply(self) -> Reply:
        """Return the text up to a stop token or a stop text."""
        has_stopped = self.written[-1] in self.settings.stop_tokens
        added = self._tokenizer.added_tokens_decoder
        silent = {n for n, x in added.items() if x.special and not marks_thinking(x.content)}
        said = self.written[:-1] if has_stopped else self.written
        text = self._text([token for token in said if token not in silent])
        stop = stop_position(text, self.settings.stop_texts)
        is_thinking = opens_thinking(
            self._tokenizer.decode(self._prompt[-_OPENING_TOKENS:].tolist())
        )
        is_whole = has_stopped or stop is not None
        if is_thinking and not closes_thinking(text[:stop]):
            is_whole = False
        return Reply(text[:stop], None if is_whole else "cut-off")


def extend(drafts: Sequence[Draft], logits: Any, plainly: Callable[[Tokens], Any] | None) -> None:
    """Give each draft its next token, from its row of `logits`."""
    values, tokens = logits.topk(2)
    are_clear = (values[:, 0] - values[:, 1] >= NEAR_TIE).tolist()
    for draft, row, best, is_clear in zip(drafts, logits, tokens.tolist(), are_clear, strict=True):
        draft.add(best[0] if draft.is_greedy and is_clear else draft.choose(row, plainly))
