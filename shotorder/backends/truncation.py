"""Notice a server that shortens long prompts and answers as if it hadn't.

Ollama drops the oldest messages, and OpenRouter the middle. The tokenizer is unknown, so one count
proves nothing. But wherever a prompt was cut, it has fewer tokens than its two halves have apart.
"""

import re
import secrets
import threading
from collections.abc import Callable

from shotorder.backends.interface import OutageError
from shotorder.backends.spending import CapError
from shotorder.data.messages import as_plain
from shotorder.errors import InputError
from shotorder.prompt.prompt import Messages
from shotorder.store.formats import LONG_TOKENS, LongPrompt

_BYTES_PER_TOKEN = 4
# The cut between the halves and the mark against caching can cost this many tokens.
_SLACK_TOKENS = 16
# After this many tests that the server refused to count, no more are paid for.
_MOST_REFUSALS = 3
# Stands for a message's text where that is in the other half.
_STUB = "x"
# A word, or two characters of a script that sets no spaces. Either is seldom less than a token.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0eff\u3040-\u9fff]+")

# Makes a call, and gives its prompt's tokens. It gives 0 if the server states none.
Count = Callable[[Messages], int]


class TruncationCheck:
    """Checks the prompts of one model. Threads may share it."""

    def __init__(self) -> None:
        # The bytes and tokens of prompts that were read whole. No smaller one needs a test.
        self._whole: list[tuple[int, int]] = []
        self._tests_left, self._lock = _MOST_REFUSALS, threading.Lock()

    def check(self, messages: Messages, tokens: int, count: Count) -> LongPrompt | None:
        """Raise if the prompt, for which the server reported `tokens`, was cut.

        For a long prompt, the result says whether it was shown to be read whole.
        """
        messages = as_plain(messages)
        text = " ".join(message["content"] for message in messages)
        size, words = len(text.encode(errors="replace")), len(_WORD.findall(text))
        is_long = max(tokens, words, size // _BYTES_PER_TOKEN) >= LONG_TOKENS
        is_whole = False
        if tokens and (is_long or tokens < words):
            with self._lock:
                is_whole = any(size <= x and tokens <= y for x, y in self._whole)
                if not is_whole and self._tests_left:
                    is_whole = self._test(messages, size, tokens, count)
        return LongPrompt(bytes=size, is_whole=is_whole) if is_long else None

    def _test(self, messages: Messages, size: int, tokens: int, count: Count) -> bool:
        def uncached(part: Messages) -> int:
            """Some servers count only the tokens that they hadn't cached."""
            mark = f"{secrets.randbelow(10**8):08} "
            return count([part[0] | {"content": mark + part[0]["content"]}, *part[1:]])

        try:
            stubs = [message | {"content": _STUB} for message in messages]
            frame, first, second = map(uncached, (stubs, *_halves(messages)))
            if not (frame and first and second):
                self._tests_left -= 1
                return False
            if max(first, second) <= frame:
                # The count doesn't depend on the prompt, so no later test can show anything.
                self._tests_left = 0
                return False
            expected = first + second - frame
            read = tokens if tokens >= expected - _SLACK_TOKENS else uncached(messages)
        except (OutageError, CapError):
            # The reply is paid for, and a later prompt's test can still vouch for it.
            return False
        if read and read < expected - _SLACK_TOKENS:
            raise InputError(
                f"The endpoint truncates prompts. It read {tokens:,} tokens of a prompt that has "
                f"at least {expected:,}, so its reply was discarded. Give the server a longer "
                "context (OLLAMA_CONTEXT_LENGTH for Ollama), or use fewer or shorter examples."
            )
        if read:
            self._whole.append((size, read))
        return bool(read)


def _halves(messages: Messages) -> tuple[Messages, Messages]:
    """Two prompts with the same roles, which together have each text and each stub once."""
    left = sum(len(message["content"]) for message in messages) // 2
    first, second = [], []
    for message in messages:
        text = message["content"]
        cut = min(max(left, 0), len(text))
        left -= len(text)
        first.append(message | {"content": text[:cut] if cut else _STUB})
        second.append(message | {"content": text[cut:] if cut < len(text) or not cut else _STUB})
    return first, second
