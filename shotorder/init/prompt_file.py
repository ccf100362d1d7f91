"""Turn the file with a user's prompt into `prompt.messages` and `prompt.template`."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from shotorder.data.delimited import fold_name
from shotorder.data.messages import Messages, texts_of, with_texts
from shotorder.data.tables import Row
from shotorder.data.templates import Template
from shotorder.data.tools import as_tools
from shotorder.errors import InputError, brief, first_line, suggest
from shotorder.init.columns import expression_of
from shotorder.init.lines import title
from shotorder.prompt.render import Renderer
from shotorder.prompt.style import PromptStyle
from shotorder.study.schema import PLACEHOLDER, PLACEHOLDER_NAMES, PromptSettings
from shotorder.study.values import as_list

_NAME = r"(?P<name>[^\W\d][\w. -]*?)"
# How Jinja, a shell and Python's `format` write a place. Only the last doubles other braces.
_JINJA = re.compile(rf"\{{\{{\s*{_NAME}\s*(?P<filters>\|[^{{}}]*?)?\s*\}}\}}")
_SHELL = re.compile(rf"\$\{{{_NAME}\}}")
_FORMAT = re.compile(rf"(?<!\{{)\{{{_NAME}\}}(?!\}})")
_EXAMPLES = "examples"
_ROLES = ("system", "developer", "user", "assistant")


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


def read_prompt(path: Path) -> tuple[list[dict[str, Any]], list[Any]]:
    """Return the messages and any tools. A file of text is one message of the user's."""
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if not text.strip():
        raise InputError(f"{path} is empty; it should hold the prompt")
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        return [{"role": "user", "content": re.sub(r"\r\n?", "\n", text).rstrip("\n")}], []
    try:
        turns = json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} can't be read: {first_line(error)}") from None
    document = turns if isinstance(turns, dict) else {"messages": turns}
    turns, tools = document.get("messages"), document.get("tools") or []
    if not (isinstance(turns, list) and turns and all(map(_is_message, turns))):
        raise InputError(f"{path} must be a list of messages, each with a role and a text content")
    return [{"role": x["role"], "content": x["content"]} for x in turns], as_tools(as_list(tools))


def _is_message(turn: Any) -> bool:
    if not (isinstance(turn, dict) and turn.get("role") in _ROLES):
        return False
    content = turn.get("content")
    has_parts = isinstance(content, list) and 0 < len(content) == len(texts_of(turn))
    return has_parts or isinstance(content, str)


def rendered(prompt: dict[str, Any], row: Row) -> Messages:
    """Fill a study's `prompt` with one row, and no examples."""
    settings = PromptSettings.model_validate(prompt)
    style = PromptStyle(settings.template or "", chat=True, messages=tuple(settings.messages or ()))
    return Renderer(style).render(row).messages or []


class PromptFile:
    def __init__(self, path: Path, columns: list[str], takes_statements: bool = False) -> None:
        self._path, self._columns = path, {fold_name(name): name for name in columns}
        self._messages, self.tools = read_prompt(path)
        # The one text that has Jinja's statements. It becomes the study's template.
        self._template: str | None = None
        texts = [text for message in self._messages for text in texts_of(message)]
        if looping := [text for text in texts if re.search(r"\{%-?\s*(if|for|set)\b", text)]:
            if looping[1:] or not takes_statements:
                raise InputError(
                    f"{path} has a Jinja statement, which `init` can't carry over. Replace a loop "
                    "over examples with {{examples}}; any other belongs in prompt.template"
                )
            (self._template,) = looping
        whole = "\n".join(text for text in texts if text != self._template)
        styles = (_SHELL, _FORMAT, _JINJA)
        known = (
            style
            for style in styles
            if any(self._placeholder(match) for match in style.finditer(whole))
        )
        self._style = next(known, _JINJA)
        # By each text of a message.
        self._split = {x: [] if x == self._template else self._parts(x) for x in texts}
        self._turns = [
            (message["role"], [part for text in texts_of(message) for part in self._split[text]])
            for message in self._messages
        ]
        parts = [part for _, parts in self._turns for part in parts]
        self.text = " ".join(part for part in parts if isinstance(part, str))
        self._places = [part for part in parts if isinstance(part, _Placeholder)]
        self.shown = list(
            dict.fromkeys(placeholder.column for placeholder in self._places if placeholder.column)
        )
        for name in Template(self._template, str(path)).fields if self._template else ():
            if not any(fold_name(x.partition(".")[0]) == fold_name(name) for x in columns):
                raise self._no_column(name)
            self.shown.append(name)
        self.has_place_for_examples = _Placeholder(None) in self._places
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

    def _filled(self, spelt: Callable[[_Placeholder], str] = str) -> list[Any]:
        def filled(text: str) -> str:
            parts = (x if isinstance(x, str) else spelt(x) for x in self._split[text])
            return "{{item}}" if text == self._template else "".join(parts)

        return [with_texts(x, map(filled, texts_of(x))) for x in self._messages]

    def for_any_task(self, shown: list[str], lists: dict[str, list[Any]]) -> dict[str, Any]:
        """Return the keys under `prompt`. `lists` has some entries of each column of lists."""

        def spelt(place: _Placeholder) -> str:
            if (entries := lists.get(place.column or "")) is not None and not place.filters:
                is_text = all(isinstance(entry, str) for entry in entries)
                place = _Placeholder(place.column, "| join('\\n')" if is_text else "| tojson")
            return str(place)

        turns, template = self._filled(spelt), self._template
        cells = [(title(name, "Text"), spelt(_Placeholder(name))) for name in shown]
        item = cells[0][1] if len(cells) == 1 else "\n".join(map(": ".join, cells))
        if self.has_place_for_examples:
            template = template or "\n".join([*map(": ".join, cells), "Answer:"])
        if not self.shown:
            if len(turns) == 1:
                turns[0]["role"] = "system"
            turns.append({"role": "user", "content": item})
        return {"template": template, "messages": turns, "tools": self.tools or None}

    def settings(self, shown: list[str]) -> tuple[dict[str, Any], str]:
        """The keys under `prompt`, and a note on where the examples go.

        `shown` are the columns of an example, and of an item if the prompt has no place for any.
        """
        turns: list[Any] = self._filled()
        template = "\n".join(f"{title(name, 'Text')}: {_Placeholder(name)}" for name in shown)
        item = [_EXAMPLES, {"role": "user", "content": "{{item}}"}]
        if self.has_place_for_examples:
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
