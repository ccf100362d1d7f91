"""Standard output and error that take any text, and outlast a reader such as `head`."""

import io
import os
import sys
from typing import Any, TextIO


class _Pipe(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except ConnectionError:
            # From now on, native code and child processes can write to it too.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return super().write(content)


def escape_unencodable() -> None:
    """Windows redirects output in a code page that lacks most characters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def survive_closed_pipes() -> None:
    """Drop what nobody reads any more. Otherwise rich and typer would each exit with 1."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _surviving(sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _surviving(sys.stderr)


def _surviving(stream: TextIO | None) -> TextIO:
    if stream is None:
        # It was closed from the start. Left free, its descriptor would go to a file of the run.
        return open(os.devnull, "w", encoding="utf-8")
    if stream.isatty():
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)
