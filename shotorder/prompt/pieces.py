"""Tokenise a prompt in pieces, so that text which prompts share is tokenised once."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from shotorder.prompt.prompt import Tokens

_PLACE = re.compile(r"(?<=\S)[ \n]")
_SPACE_MARK = "▁"
# Each treats a character and the space after it alike wherever they stand.
_NORMALIZERS = {
    *("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "BertNormalizer"),
    *("Precompiled", "Prepend", "Strip"),
}
_REPLACED = ({"String": " "}, {"Regex": " {2,}"})
_SPLITTERS = {"Digits", "Punctuation", "Whitespace", "WhitespaceSplit", "BertPreTokenizer"}
# These rewrite characters, so a later step wouldn't see the space.
_LAST_SPLITTERS = {"ByteLevel", "Metaspace"}
# The branches of the word patterns of GPT-2, Llama 3, Qwen, GPT-4o and Mistral. None looks back,
# or past the first space after a word.
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _ENDING = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_BRANCHES = {
    *("'s", "'t", "'re", "'ve", "'m", "'ll", "'d", _ENDING),
    *(r" ?\p{L}+", _LEAD + r"\p{L}+", _LEAD + r"[\p{L}\p{M}]+"),
    *(f"{_LEAD}{_UPPER}{a}{_LOWER}{b}{c}" for a, b in ("*+", "+*") for c in ("", _ENDING + "?")),
    *(r" ?\p{N}+", r"\p{N}", r"\p{N}{1,3}"),
    *(r" ?[^\s\p{L}\p{N}]+" + end for end in ("", r"[\r\n]*", r"[\r\n/]*")),
    *(r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"),
}
# In characters. A piece ends at the first cut past this, so equal prefixes give equal pieces.
_PIECE = 256
_KEPT_PIECES, _LONGEST_KEPT = 16_384, 8 * _PIECE


class TokenCuts:
    def __init__(self, tokenizer: Any) -> None:
        self._backend: Any = tokenizer.backend_tokenizer if _is_known(tokenizer) else None
        self._is_between = cache(self._decide)

    def after(self, text: str, start: int) -> int | None:
        """The first cut at `start` or later."""
        if not self._backend:
            return None
        positions = (match.start() for match in _PLACE.finditer(text, start))
        return next((at for at in positions if self._is_between(text[at - 1 : at + 1])), None)

    def ending(self, context: str, continuation: str) -> str:
        """An end of `context` to which `continuation` adds the tokens that it adds to all of it."""
        if not self._backend:
            return context
        following = continuation[:1]
        for at in range(len(context), 0, -1):
            if following in (" ", "\n") and self._is_between(context[at - 1] + following):
                return context[at - 1 :]
            following = context[at - 1]
        return context

    def _decide(self, pair: str) -> bool:
        """Whether there is a cut between a character and the space or line break after it."""
        is_jamo = "\u1100" <= pair[0] <= "\u11ff"  # It joins the letter before it.
        if unicodedata.category(pair[0])[0] not in "LNPS" or is_jamo or pair[0] == _SPACE_MARK:
            return False
        seen = self._normalized(pair + "x").lstrip(" " + _SPACE_MARK)
        if len(seen) != 3 or seen[0] not in pair[0] + pair[0].lower():
            return False
        if any(x[0] in self._added_ends or x[:2] in self._added_text for x in (pair, seen)):
            return False
        splitter = self._backend.pre_tokenizer
        words = splitter.pre_tokenize_str(seen) if splitter else []
        if seen[1] in " \n" and _splits_after_one([span for _, span in words]):
            return True
        return self._never_merges(seen[0], seen[1])

    def _never_merges(self, last: str, space: str) -> bool:
        """SentencePiece's BPE takes a whole text as one word, but has no token across a space."""
        model, steps = self._backend.model, _steps(self._backend.pre_tokenizer)
        if type(model).__name__ != "BPE" or not all(map(_only_sees_spaces, steps)):
            return False
        if model.ignore_merges or model.continuing_subword_prefix or model.end_of_word_suffix:
            return False
        if space == " " and steps and steps[-1]["type"] == "Metaspace":
            space = steps[-1]["replacement"]
        are_known = None not in (model.token_to_id(last), model.token_to_id(space))
        return are_known and last + space not in self._vocabulary

    def _normalized(self, text: str) -> str:
        normalizer = self._backend.normalizer
        return str(normalizer.normalize_str(text)) if normalizer else text

    @cached_property
    def _added(self) -> list[str]:
        tokens = self._backend.get_added_tokens_decoder().values()
        normalized = [self._normalized(token.content) for token in tokens if token.normalized]
        return [token.content for token in tokens] + normalized

    @cached_property
    def _added_ends(self) -> set[str]:
        """What follows an added token starts a text of its own, or loses its space to it."""
        return {token[-1:] for token in self._added}

    @cached_property
    def _added_text(self) -> str:
        return "\0".join(self._added)

    @cached_property
    def _vocabulary(self) -> str:
        return "\0".join(self._backend.get_vocab())


def _splits_after_one(spans: list[tuple[int, int]]) -> bool:
    return bool(spans) and not any(start < 1 < stop for start, stop in spans)


def _is_known(tokenizer: Any) -> bool:
    import transformers

    kinds = type(tokenizer).__mro__
    if transformers.PreTrainedTokenizerFast not in kinds:
        return False
    subclasses = kinds[: kinds.index(transformers.PreTrainedTokenizerFast)]
    if any("encode" in name or name == "__call__" for kind in subclasses for name in vars(kind)):
        return False
    backend = tokenizer.backend_tokenizer
    splitters = _steps(backend.pre_tokenizer)
    if splitters and splitters[-1]["type"] in _LAST_SPLITTERS:
        splitters.pop()
    return (
        not getattr(backend.model, "dropout", None)
        and all(map(_is_known_normalizer, _steps(backend.normalizer)))
        and all(map(_is_known_splitter, splitters))
    )


def _steps(part: Any) -> list[dict[str, Any]]:
    """The settings of a normalizer or pre-tokenizer, with sequences spread out."""

    def spread(step: dict[str, Any]) -> list[dict[str, Any]]:
        if step["type"] != "Sequence":
            return [step]
        inner = step.get("normalizers") or step.get("pretokenizers") or []
        return [part for member in inner for part in spread(member)]

    try:
        return spread(json.loads(part.__getstate__())) if part else []
    except Exception:  # One that is written in Python has no settings, and raises just this.
        return [{"type": "custom"}]


def _is_known_normalizer(step: dict[str, Any]) -> bool:
    if step["type"] == "Replace":
        return step["pattern"] in _REPLACED and step["content"] in (" ", _SPACE_MARK)
    return step["type"] in _NORMALIZERS


def _is_known_splitter(step: dict[str, Any]) -> bool:
    if step["type"] != "Split" or _only_sees_spaces(step):
        return step["type"] in {"Split", *_SPLITTERS}
    branches = re.split(r"\|(?![^(]*\))", step["pattern"].get("Regex", ""))
    keeps_matches = (step["behavior"], step["invert"]) in (("Isolated", False), ("Removed", True))
    return keeps_matches and _BRANCHES.issuperset(branches) and branches[-1] == r"\s+"


def _only_sees_spaces(step: dict[str, Any]) -> bool:
    return step["type"] == "Metaspace" or step.get("pattern") == {"String": " "}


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
