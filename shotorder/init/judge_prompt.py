"""Turn the file with a user's judge prompt into `prompt.messages` and `prompt.template`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from shotorder.data.delimited import fold_name
from shotorder.errors import InputError, brief, first_line, suggest
from shotorder.init.columns import expression_of
from shotorder.init.lines import title
from shotorder.study.schema import PLACEHOLDER, PLACEHOLDER_NAMES

_NAME = r"(?P<name>[^\W\d][\w. -]*?)"
# How Jinja, a shell and Python's `format` write a place. Only the last doubles other braces.
_JINJA = re.compile(rf"\{{\{{\s*{_NAME}\s*(?P<filters>\|[^{{}}]*?)?\s*\}}\}}")
_SHELL = re.compile(rf"\$\{{{_NAME}\}}")
_FORMAT = re.compile(rf"(?<!\{{)\{{{_NAME}\}}(?!\}})")
_EXAMPLES = "examples"


@dataclass(frozen=True)
class _Placeholder:
    # None for the examples.
    column: str | None
    filters: str = ""

    def __str__(self) -> str:
        name = self.column or _EXAMPLES
        cell = f"row[{name!r}]" if self.column in PLACEHOLDER_NAMES else expression_of(name)
        return "{{" + f"{cell} {self.filters}".strip() + "}}"


_Parts = list[str | _Placeholder]


def read_messages(path: Path) -> list[tuple[str, str]]:
    """Roles and contents. A file of text is one message of the user's."""
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if not text.strip():
        raise InputError(f"{path} is empty; it should hold the judge's prompt")
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        return [("user", text.replace("\r\n", "\n").rstrip("\n"))]
    try:
        turns = json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} can't be read: {first_line(error)}") from None
    turns = turns.get("messages") if isinstance(turns, dict) else turns
    if not (isinstance(turns, list) and turns and all(map(_is_message, turns))):
        raise InputError(f"{path} must be a list of messages, each with a role and a text content")
    return [(turn["role"], turn["content"]) for turn in turns]


def _is_message(turn: Any) -> bool:
    roles = ("system", "developer", "user", "assistant")
    return isinstance(turn, dict) and turn.get("role") in roles and type(turn.get("content")) is str


class JudgePrompt:
    def __init__(self, path: Path, columns: list[str]) -> None:
        self._path, self._columns = path, {fold_name(name): name for name in columns}
        messages = read_messages(path)
        whole = "\n".join(content for _, content in messages)
        if re.search(r"\{%-?\s*(if|for|set)\b", whole):
            raise InputError(
                f"{path} has a Jinja statement, which `init` can't carry over. Replace a loop "
                "over examples with {{examples}}; any other belongs in prompt.template"
            )
        styles = (_SHELL, _FORMAT, _JINJA)
        known = (
            style
            for style in styles
            if any(self._placeholder(match) for match in style.finditer(whole))
        )
        self._style = next(known, _JINJA)
        self._turns = [(role, self._parts(content)) for role, content in messages]
        parts = [part for _, parts in self._turns for part in parts]
        self.text = " ".join(part for part in parts if isinstance(part, str))
        self._places = [part for part in parts if isinstance(part, _Placeholder)]
        self.shown = list(
            dict.fromkeys(placeholder.column for placeholder in self._places if placeholder.column)
        )
        if unfilled := PLACEHOLDER.search(self.text):
            raise self._no_column(unfilled[0])
        if self._style is _JINJA and not self.shown:
            # These would else be sent as they are, with no item in them.
            for unfilled in filter(None, [_SHELL.search(whole), _FORMAT.search(whole)]):
                raise self._no_column(unfilled[0])

    def _no_column(self, placeholder: str) -> InputError:
        hint = suggest(placeholder.strip("${} "), self._columns.values())
        return InputError(f"{self._path}: {brief(placeholder)} names no column of the data. {hint}")

    def _placeholder(self, match: re.Match[str]) -> _Placeholder | None:
        name = match["name"]
        if fold_name(name) == _EXAMPLES:
            return _Placeholder(None)
        # Other harnesses reach a row's columns through one of these names.
        for candidate in (name, re.sub(r"^(item|row|vars)\.", "", name)):
            if column := self._columns.get(fold_name(candidate)):
                return _Placeholder(column, match.groupdict().get("filters") or "")
        return None

    def _parts(self, content: str) -> _Parts:
        parts: _Parts = []
        end = 0
        for match in self._style.finditer(content):
            if not (placeholder := self._placeholder(match)):
                raise self._no_column(match[0])
            parts += [content[end : match.start()], placeholder]
            end = match.end()
        parts.append(content[end:])
        if self._style is not _FORMAT:
            return parts
        return [
            re.sub(r"([{}])\1", r"\1", part) if isinstance(part, str) else part for part in parts
        ]

    def settings(self, shown: list[str]) -> tuple[dict[str, Any], str]:
        """The keys under `prompt`, and a note on where the examples go.

        `shown` are the columns of an example, and of an item if the prompt has no place for any.
        """
        turns: list[Any] = [{"role": x, "content": "".join(map(str, y))} for x, y in self._turns]
        template = "\n".join(f"{title(name, 'Text')}: {_Placeholder(name)}" for name in shown)
        item = [_EXAMPLES, {"role": "user", "content": "{{item}}"}]
        if _Placeholder(None) in self._places:
            if not self.shown:
                raise InputError(f"{self._path} has no place for the item, such as {{{{column}}}}")
            settings = {"template": template + "\nGrade:", "messages": turns}
            return settings, "Examples stand at {{examples}}, each as prompt.template shows it."
        if not self.shown:
            if len(turns) == 1:
                turns[0]["role"] = "system"
            note = "The prompt has no place for a column, so examples and the item follow it."
            return {"template": template, "messages": [*turns, *item]}, note
        *earlier, (role, last) = self._turns
        if role != "user" or any(
            isinstance(x, _Placeholder) for _, parts in earlier for x in parts
        ):
            raise InputError(
                f"{self._path} shows columns before the user's last message, so `init` can't tell "
                "where examples go. Put {{examples}} there"
            )
        note = (
            "Each example repeats your prompt as an earlier turn. To list them inside it instead, "
            "put {{examples}} in the file."
        )
        template = "".join(
            _as_text(placeholder) if isinstance(placeholder, str) else str(placeholder)
            for placeholder in last
        )
        return {"template": template, "messages": [*turns[:-1], *item]}, note


def _as_text(text: str) -> str:
    """So that Jinja takes none of it for its own, even with a place right after it."""
    return re.sub(r"\{(?=[{%#]|\Z)", "{{'{'}}", text)
