"""Write docs/study-keys.md and docs/commands.md from the code: `python docs/generate.py`.

A study key is described by the string literal under its field. If that text ends in
"Default: ...", the ending replaces the field's own default in the table.
"""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from shotorder.cli import app
from shotorder.study.designs import Move
from shotorder.study.schema import StudyConfig
from shotorder.study.values import Section

DOCS = Path(__file__).parent
NOTICE = "<!-- `python docs/generate.py` writes this page from the code. Don't edit it. -->"

KEYS_OPENING = """\
# Study keys

This page lists every key of a study file. A study needs only a model, its data and a prompt:

```yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: {pool: headlines.csv, items: headlines.csv, label: topic}
prompt:
  template: "Headline: {{headline}}\\nTopic:"
  choices: [sports, business, science, politics]
```

To try it, save it as `study.yaml`. Then run `shotorder sample headlines.csv` and
`shotorder run study.yaml`.

In the tables, a dot means nesting, so `data.label` is the key `label` under `data`. `[]` stands for
each entry of a list, and `NAME` stands for a name that you choose. A required key is needed only if
you give the key that it belongs to. [The study file](study-file.md) explains the file's syntax and
the data formats, and [Methods](methods.md) defines the order designs."""

COMMANDS_OPENING = """\
# Commands

```sh
shotorder init data.csv --label team
shotorder run study.yaml
```

The first command writes a study file for your data, and the second runs it. This page lists every
command and its options. `shotorder COMMAND --help` prints the same text."""

COMMANDS_ENDING = """\
## Output and downloads

Results go to standard output, and progress goes to standard error. Downloads go to the Hugging Face
cache, or to the folder that `--cache` names. A run is never overwritten.

## Exit codes

| Code | Meaning |
|---|---|
| 0 | The command is done. |
| 1 | A check failed. |
| 2 | The input was bad. |
| 130 | The command was interrupted. |"""

# The page that explains each top-level section at length.
SEE_ALSO = {
    "model": "[Pins](pins.md) and [Hosted models](endpoints.md)",
    "data": "[The study file](study-file.md#data)",
    "prompt": "[The study file](study-file.md#prompt) and [Your own prompt](own-prompts.md)",
    "examples": "[The study file](study-file.md#examples)",
    "vary": "[Reordering any list](lists.md) and [Varying more than the examples](factors.md)",
    "judge": "[Judges](judges.md)",
    "gate": "[The merge gate](gate.md)",
    "generation": "[Your own prompt](own-prompts.md)",
}


class Key(NamedTuple):
    name: str
    default: str
    meaning: str


@cache
def docstrings(section: type[Section]) -> dict[str, str]:
    """Return the text under each field of a class, including the fields that it inherits."""
    if section is Section:
        return {}
    (definition,) = ast.parse(inspect.getsource(section)).body
    texts = dict(docstrings(section.__bases__[0]))
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                texts[name] = " ".join(text.split())
    return texts


def nested_sections(annotation: Any, path: str) -> Iterator[tuple[type[Section], str]]:
    """Yield each section that a field can hold, with the path of that section's keys."""
    origin = get_origin(annotation)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, Section):
        # A move is one of the order designs, which the description of `orders` lists.
        if annotation is not Move:
            yield annotation, path
        return
    for argument in get_args(annotation):
        yield from nested_sections(argument, path + {list: "[]", dict: ".NAME"}.get(origin, ""))


def keywords(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for argument in get_args(annotation) for word in keywords(argument)]


def default_of(field: FieldInfo) -> str:
    value = field.default
    if field.is_required():
        return "required"
    if isinstance(value, Section):
        return "see below"
    if value in (None, [], {}):
        return "not set"
    is_word = isinstance(value, str) and not any(map(str.isspace, value))
    return f"`{value if is_word else json.dumps(value)}`"


def describe(section: type[Section], name: str, path: str) -> Key:
    field = section.model_fields[name]
    meaning, _, default = docstrings(section).get(name, "").partition(" Default: ")
    values = [f"`{word}`" for word in keywords(field.annotation)]
    if meaning and not all(value in meaning for value in values):
        meaning += f" The possible values are {', '.join(values)}."
    return Key(path, default.removesuffix(".") or default_of(field), meaning)


def keys_under(field: FieldInfo, path: str) -> Iterator[Key]:
    for section, prefix in nested_sections(field.annotation, path):
        for name, inner in section.model_fields.items():
            inner_path = f"{prefix}.{inner.alias or name}"
            yield describe(section, name, inner_path)
            # `gate.criteria` holds the same keys as `gate`, so they are listed once.
            held = tuple(kind for kind, _ in nested_sections(inner.annotation, inner_path))
            if not issubclass(section, held):
                yield from keys_under(inner, inner_path)


def study_keys() -> dict[Key, list[Key]]:
    """Return each top-level key with the keys under it."""
    return {
        describe(StudyConfig, name, name): list(keys_under(field, name))
        for name, field in StudyConfig.model_fields.items()
    }


def paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in [header, *rows]]
    first, *rest = (f"| {line} |" for line in lines)
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def key_table(keys: Iterable[Key]) -> str:
    rows = ([f"`{key.name}`", key.default, key.meaning] for key in keys)
    return table(["Key", "Default", "Meaning"], rows)


def keys_page() -> Iterator[str]:
    keys = study_keys()
    yield KEYS_OPENING
    yield "## Top-level keys"
    yield key_table(key for key, inner in keys.items() if not inner)
    for key, inner in keys.items():
        if inner:
            see_also = f"\nSee {SEE_ALSO[key.name]}." if key.name in SEE_ALSO else ""
            yield from (f"## {key.name}", paragraph(key.meaning) + see_also, key_table(inner))


def option_row(parameter: Any, context: typer.Context) -> list[str]:
    text = parameter.help or ""
    if parameter.param_type_name == "argument":
        return [f"`{argument_name(parameter)}`", text]
    if parameter.required:
        text += " This option is required."
    elif parameter.default is not None and not parameter.is_flag:
        text += f" Default: {parameter.default}."
    return [f"`{parameter.get_help_record(context)[0]}`", text.strip()]


def argument_name(parameter: Any) -> str:
    return str(parameter.metavar or parameter.name.upper())


def commands_page() -> Iterator[str]:
    yield COMMANDS_OPENING
    for name, command in typer.main.get_group(app).commands.items():
        arguments = [argument_name(x) for x in command.params if x.param_type_name == "argument"]
        options = ["[OPTIONS]"] if len(arguments) < len(command.params) else []
        yield f"## {name}"
        yield f"```sh\n{' '.join(['shotorder', name, *arguments, *options])}\n```"
        yield from map(paragraph, (command.help or "").split("\n\n"))
        rows = (option_row(parameter, typer.Context(command)) for parameter in command.params)
        yield table(["Argument or option", "Meaning"], rows)
    yield COMMANDS_ENDING


def pages() -> dict[str, str]:
    """Return the text of each generated page, by its file name."""
    blocks = {"study-keys.md": keys_page(), "commands.md": commands_page()}
    return {name: "\n\n".join([*page, NOTICE]) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    for file_name, page_text in pages().items():
        (DOCS / file_name).write_text(page_text, encoding="utf-8", newline="\n")
