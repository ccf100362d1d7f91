"""Notice a server that shortens long prompts and answers as if it hadn't, as Ollama does.

Its tokenizer is unknown, so no count is proof. A prompt in doubt is sent again with padding where
cutting begins, and was read whole if the count grows.
"""

import re
import secrets
import threading
from collections.abc import Callable

from shotorder.errors import InputError
from shotorder.prompts.prompt import Messages

# From here a count may be what is left in the smallest usual context, of 2,048 tokens.
_LONG_TOKENS = 1_200
_PADDING = " ".join(["one two three four"] * 16)
# Half the padding's words, and more than a cache mark can take.
_LEAST_GROWTH = 32
# A word, or two characters of a script that sets no spaces. Either is seldom less than a token.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0eff\u3040-\u9fff]+")


class TruncationCheck:
    """For one model. Threads may share it."""

    def __init__(self) -> None:
        # The bytes and tokens of prompts that were read whole. No smaller one needs a test.
        self._whole: list[tuple[int, int]] = []
        self._counts_tokens, self._lock = True, threading.Lock()

    def check(
        self, messages: Messages, tokens: int, count: Callable[[Messages], int | None]
    ) -> None:
        """Raise if the prompt, for which the server reported `tokens`, was cut.

        `count` makes a call and gives its prompt's tokens, or None if the server refuses it.
        """
        text = " ".join(each["content"] for each in messages)
        size, words = len(text.encode(errors="replace")), len(_WORD.findall(text))
        if not tokens or words <= tokens < _LONG_TOKENS:
            return
        with self._lock:
            if not self._counts_tokens or any(size <= x and tokens <= y for x, y in self._whole):
                return
            padded = count(_uncached(_padded(messages)))
            if padded and not _LEAST_GROWTH <= padded - tokens <= len(_PADDING):
                # Some servers count only what they hadn't cached.
                tokens = count(_uncached(messages)) or 0
            if not padded or padded - tokens >= _LEAST_GROWTH:
                self._whole.append((size + len(_PADDING), padded or tokens))
            elif count([{"role": "user", "content": "Hi"}]) == padded:
                self._counts_tokens = False
            else:
                raise InputError(
                    f"The endpoint truncates prompts: it read {tokens:,} tokens of one with "
                    f"{words:,} words, and {padded:,} when {len(_PADDING.split())} words were "
                    "added. Its reply was discarded. Give the server a longer context (for "
                    "Ollama, OLLAMA_CONTEXT_LENGTH), or use fewer or shorter examples."
                )


def _padded(messages: Messages) -> Messages:
    """Servers keep the system's messages, and drop the oldest of the others first."""
    oldest = next((n for n, each in enumerate(messages) if each["role"] != "system"), 0)
    return _led(messages, oldest, _PADDING)


def _uncached(messages: Messages) -> Messages:
    return _led(messages, 0, f"{secrets.randbelow(10**8):08}")


def _led(messages: Messages, position: int, lead: str) -> Messages:
    changed = messages[position] | {"content": f"{lead} {messages[position]['content']}"}
    return [*messages[:position], changed, *messages[position + 1 :]]
