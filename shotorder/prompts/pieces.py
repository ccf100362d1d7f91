"""Tokenise a prompt in pieces, so that text which prompts share is tokenised once."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from shotorder.data.token_cuts import TokenCuts
from shotorder.prompts.request import Tokens

# In characters. A piece ends at the first cut past this, so equal prefixes give equal pieces.
_PIECE = 256
_KEPT_PIECES, _LONGEST_KEPT = 16_384, 8 * _PIECE


class PieceEncoder:
    """Gives the tokens of the whole text. With no cuts, it tokenises the whole text."""

    def __init__(self, encode: Callable[[Sequence[str]], list[list[int]]], cuts: TokenCuts) -> None:
        self._cuts = cuts
        self._fresh = lambda text: np.array(encode([text])[0], np.int32)
        self._kept = lru_cache(_KEPT_PIECES)(self._fresh)
        self._latest_long = lru_cache(2)(self._fresh)

    def tokens(self, text: str) -> Tokens:
        cut = self._cuts.after(text, _PIECE)
        pieces = [self._whole(text[:cut])]
        while cut:
            last, stop = text[cut - 1], self._cuts.after(text, cut + _PIECE)
            pieces.append(self._whole(text[cut - 1 : stop])[len(self._whole(last)) :])
            cut = stop
        return np.concatenate(pieces)

    def added(self, context: str, continuation: str) -> Tokens | None:
        """What `continuation` adds to the context's tokens. None if it changes them."""
        ending = self._cuts.ending(context, continuation)
        before, after = self._whole(ending), self._whole(ending + continuation)
        return after[len(before) :].copy() if after.tobytes().startswith(before.tobytes()) else None

    def _whole(self, text: str) -> Tokens:
        return (self._kept if len(text) <= _LONGEST_KEPT else self._latest_long)(text)
