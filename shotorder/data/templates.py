"""The study's Jinja templates. They run in a sandbox, because people run strangers' plans."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from string import ascii_uppercase
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shotorder import limits
from shotorder.data import labels
from shotorder.data.lists import parse_list
from shotorder.data.messages import last_user_text
from shotorder.errors import InputError, brief, first_line
from shotorder.study.schema import PLACEHOLDER, PLACEHOLDER_NAMES

_TODAY = re.compile(r"""strftime_now\(\s*(["'])([^"'\n]*)\1\s*\)""")
_BRACED = re.compile(r"\s*\{\{(.*)\}\}\s*", re.DOTALL)
_ANSWER = re.compile(r"\{\{-?\s*answer\b.*?\}\}", re.DOTALL)
_NEXT_JINJA = re.compile(r"\{[{%#]")
OPTIONS = "options"
_LONGEST_LINE = 200


def with_fixed_date(chat_template: str) -> str:
    """Some chat templates print today's date, which would give another prompt every day."""
    return _TODAY.sub(lambda call: repr(date(2025, 1, 1).strftime(call[2])), chat_template)


def _refuse_random(*_: Any) -> None:
    raise TypeError(
        "`random` would give another prompt each time. To vary an order, use `orders` or `vary`"
    )


def _last_line(messages: str) -> str:
    return last_user_text(json.loads(messages)).rstrip().rpartition("\n")[2][-_LONGEST_LINE:]


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def __init__(self, finalize: Callable[[Any], Any] | None) -> None:
        super().__init__(undefined=StrictUndefined, keep_trailing_newline=True, finalize=finalize)
        self.globals.clear()  # Otherwise `range` would hide a column of that name.
        self.filters["listed"] = parse_list
        self.filters["last_line"] = _last_line
        self.filters["random"] = _refuse_random

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A nested field named `items` or `values` is data, not the method of a dict.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(x) if isinstance(x, str | list | tuple) else abs(x) for x in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > limits.RENDERED_CHARACTERS:
            raise SecurityError(f"{operator} could build a value that is too large")
        return super().call_binop(context, operator, left, right)


def _printable(value: Any) -> Any:
    if callable(value) and not isinstance(value, Undefined):
        raise TypeError(f"it prints the function `{getattr(value, '__name__', '?')}`, not a field")
    if isinstance(value, bytes):
        raise TypeError("it prints a cell of bytes that are no UTF-8 text")
    return "" if value is None else value


def _trimmed(value: Any) -> str:
    return str(_printable(value)).strip()


_AS_TYPED = _Sandbox(_printable)
_TRIMMED = _Sandbox(_trimmed)
_PLAIN_JSON = _Sandbox(_printable)
# Jinja's own filter is for web pages: it escapes apostrophes, angle brackets and accents.
_PLAIN_JSON.filters["tojson"] = partial(json.dumps, ensure_ascii=False)


class Template:
    """A study's template. `key` names it in messages."""

    _environment = _AS_TYPED

    def __init__(self, source: str, key: str) -> None:
        self.source, self.key = source, key
        try:
            tree = _AS_TYPED.parse(source)
            self._compiled = self._environment.from_string(source)
        except (TemplateSyntaxError, RecursionError) as error:
            raise InputError(
                f"{key} is not valid Jinja: {first_line(error)}.\n"
                "Write a column as {{name}}, or as {{row['Column name']}} if it has spaces."
            ) from None
        free = meta.find_undeclared_variables(tree)
        self._uses_row = False
        self.fields = list(dict.fromkeys(self._fields(tree, free)))
        # The fields that may be empty, since the template asks first, and those read as lists.
        tests = [node.test for node in tree.find_all(nodes.If)]
        tests += [node.test for node in tree.find_all(nodes.CondExpr)]
        lists = [node for node in tree.find_all(nodes.Filter) if node.name == "listed"]
        self.tested = {name for node in tests for name in self._fields(node, free)}
        defaults: list[nodes.Node] = [x for x in tree.find_all(nodes.Test) if "defined" in x.name]
        defaults += [node for node in tree.find_all(nodes.Filter) if node.name in ("default", "d")]
        self.with_default = {name for node in defaults for name in self._fields(node, free)}
        self.listed = {name for node in lists for name in self._fields(node, free)}

    def _fields(self, node: nodes.Node, free: set[str]) -> list[str]:
        match node:
            case nodes.Getitem(node=nodes.Name(name="row"), arg=nodes.Const(value=str(name))):
                self._uses_row = True
                return [name]
            case nodes.Name(name=name) if name in free:
                return [name]
        return [name for child in node.iter_child_nodes() for name in self._fields(child, free)]

    def render(self, row: Mapping[str, Any]) -> str:
        return self._text(self._compiled, row)

    def render_trimmed(self, row: Mapping[str, Any]) -> str:
        """Render with each field's padding removed. This is for comparing rows, not for prompts."""
        return self._text(self._compiled_trimmed, row)

    def evaluate(self, row: Mapping[str, Any]) -> Any:
        """The value of a template that is one `{{ expression }}`."""
        value = self._guarded(self._expression, row)
        if any(isinstance(x, Undefined) for x in (value if isinstance(value, list) else [value])):
            raise InputError(f"{self.key} names a field that this row lacks")
        return value

    @cached_property
    def _compiled_trimmed(self) -> Any:
        return _TRIMMED.from_string(self.source)

    @cached_property
    def _expression(self) -> Any:
        match = _BRACED.fullmatch(self.source)
        try:
            return _AS_TYPED.compile_expression(match[1] if match else "", undefined_to_none=False)
        except TemplateSyntaxError:
            raise InputError(f"{self.key} must be a column or one {{{{ expression }}}}") from None

    def _text(self, compiled: Any, row: Mapping[str, Any]) -> str:
        def bounded(context: Mapping[str, Any]) -> str:
            parts, length = [], 0
            for part in compiled.generate(context):
                parts.append(part)
                length += len(part)
                if length > limits.RENDERED_CHARACTERS:
                    raise ValueError(f"the text is over {limits.RENDERED_CHARACTERS:,} characters")
            text = "".join(parts)
            text.encode()  # JSON can spell half a character, which no tokenizer accepts.
            return text

        return str(self._guarded(bounded, row))

    def _context(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**row, "row": row} if self._uses_row else row

    def _guarded(self, action: Callable[[Any], Any], row: Mapping[str, Any]) -> Any:
        try:
            return action(self._context(row))
        except Exception as error:  # A template can raise whatever its expressions raise.
            raise InputError(f"{self.key} failed: {first_line(error)}") from None


class CustomTemplate(Template):
    """A reply, or a place in a message. `row.NAME` is a column that one of `given` would hide."""

    _environment = _PLAIN_JSON

    def __init__(self, source: str, key: str, given: Collection[str]) -> None:
        self._given = given
        super().__init__(source, key)

    def _fields(self, node: nodes.Node, free: set[str]) -> list[str]:
        match node:
            case nodes.Getattr(node=nodes.Name(name="row"), attr=name):
                return [name]
        return super()._fields(node, free.difference(self._given))

    def fill(self, row: Mapping[str, Any], given: Mapping[str, str]) -> str:
        return self.render({**row, "row": row, **given})

    def _context(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        return row


class Column:
    """A study key that names a column, a nested field, or one `{{ expression }}`."""

    def __init__(self, source: str, key: str) -> None:
        self._template = Template(source, key) if "{{" in source else None
        self.fields = self._template.fields if self._template else [source]

    def read(self, row: Mapping[str, Any]) -> Any:
        return self._template.evaluate(row) if self._template else row.get(self.fields[0])


@lru_cache(maxsize=256)
def compiled_template(source: str) -> Template:
    return Template(source, "prompt.template")


@lru_cache(maxsize=256)
def compiled_column(source: str, key: str) -> Column:
    return Column(source, key)


@lru_cache(maxsize=256)
def compiled_field(source: str, key: str) -> CustomTemplate:
    return CustomTemplate(source, key, given=())


def message_fields(content: str) -> list[str]:
    """The columns that a message shows."""
    placeholders = (
        CustomTemplate(x, "prompt.messages", PLACEHOLDER_NAMES)
        for x in PLACEHOLDER.findall(content)
    )
    return [name for placeholder in placeholders for name in placeholder.fields]


class ReplyTemplate:
    """How an example is answered."""

    def __init__(self, source: str) -> None:
        self.fields = CustomTemplate(source, "prompt.reply", ["answer"]).fields
        self.shows_answer = bool(re.search(r"\{[{%][^}]*\banswer\b", source))
        # The part that ends with the answer, if an item can be scored by it: it shows no column.
        self.up_to_answer: str | None = None
        self.after_answer = ""
        if (answer := _ANSWER.search(source)) and "{%" not in source[: answer.end()]:
            head = CustomTemplate(source[: answer.end()], "prompt.reply", ["answer"])
            self.up_to_answer = None if head.fields else head.source
            self.after_answer = opening_of(source[answer.end() :])


def one_starts_another(texts: Sequence[str]) -> bool:
    return any(later.startswith(earlier) for earlier, later in pairwise(sorted(texts)))


compiled_reply = lru_cache(maxsize=256)(ReplyTemplate)


def listed_choices(cell: Any) -> tuple[str, ...]:
    """A row's own choices, from the cell that lists them."""
    entries = parse_list(cell)
    texts = [labels.label_text(entry) for entry in entries] if isinstance(entries, list) else []
    if not 2 <= len(texts) <= limits.CHOICES or None in texts:
        raise InputError(
            f"prompt.choices gives {brief(entries)}, not 2 to {limits.CHOICES} listed texts"
        )
    return tuple(map(str, texts))


def option_lines(marks: Sequence[str], texts: Sequence[str]) -> str:
    if len(texts) > len(marks):
        raise InputError(f"{len(texts)} options need as many marks, and there are {len(marks)}")
    leads = [f"{mark}." if mark[-1].isalnum() else mark for mark in marks]
    return "\n".join(f"{lead} {text}" for lead, text in zip(leads, texts, strict=False))


def unlettered(texts: Sequence[str]) -> tuple[str, ...]:
    """Remove the options' letters if each opens with one, since they would move with the text."""
    leads = [
        re.match(rf"\s*(\({letter}\)\s*|{letter}[.):]\s+)(?=\S)", text)
        for letter, text in zip(ascii_uppercase, texts, strict=False)
    ]
    bare = tuple(text[lead.end() :] for text, lead in zip(texts, leads, strict=False) if lead)
    return bare if len(bare) == len(texts) else tuple(texts)


class OptionTemplate(Template):
    """A template that fills `{{options}}` itself, in the data's own order.

    `texts_of` gives a row's options, which it reads from `columns`.
    """

    def __init__(
        self,
        source: str,
        marks: Sequence[str],
        texts_of: Callable[[Mapping[str, Any]], Sequence[str]],
        columns: Sequence[str],
    ) -> None:
        super().__init__(source, "prompt.template")
        self._marks, self._texts_of = marks, texts_of
        shown = [name for name in self.fields if name != OPTIONS]
        self.fields = list(dict.fromkeys([*shown, *columns]))
        self.listed |= set(columns)

    def _context(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        lines = option_lines(self._marks, unlettered(self._texts_of(row)))
        return super()._context({**row, OPTIONS: lines})


def opening_of(source: str) -> str:
    """Return a template's own text before its first piece of Jinja."""
    return _NEXT_JINJA.split(source)[0].rstrip()
