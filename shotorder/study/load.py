"""From a study file to a checked `StudyConfig`."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from shotorder import limits
from shotorder.errors import InputError, brief, first_line
from shotorder.limits import check_size
from shotorder.study.conflicts import conflicts, with_first_levels
from shotorder.study.generation import Generation
from shotorder.study.schema import StudyConfig
from shotorder.study.values import Unquoted, Unset

BUNDLED = Path(__file__).parent / "bundled"
REFERENCE_STUDY = BUNDLED / "reference.yaml"
REFERENCE_PLAN = BUNDLED / "reference.plan.json"
EXAMPLE_STUDY = BUNDLED / "tickets.yaml"
JUDGE_STUDY = BUNDLED / "replies.yaml"
BUNDLED_STUDIES = {
    "reference": REFERENCE_STUDY,
    "example": EXAMPLE_STUDY,
    "judge": JUDGE_STUDY,
    "notes": BUNDLED / "notes.yaml",
    "headlines": BUNDLED / "headlines.yaml",
}
_JSON_SCALAR = re.compile(
    r"true|false|-?(0|[1-9]\d{0,17}|(0|[1-9]\d*)?\.\d+)(e[-+]?\d\d?)?", re.I | re.A
)
# Stands for the file of a function that was given through the Python API.
GIVEN = "<api>"
_LOGGED_REPLY_TOKENS = 1_024
Parsed = TypeVar("Parsed", bound=BaseModel)


def read_study(path: Path) -> StudyConfig:
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".parquet", ".gz"):
        raise InputError(f"{path} is data, not a study file; `shotorder init {path}` writes one")
    check_size(path, limits.STUDY_BYTES)
    try:
        root = yaml.compose(path.read_bytes(), Loader=yaml.BaseLoader)
        document = _as_typed(root, iter(range(limits.STUDY_VALUES)), 0) if root else None
    except RecursionError:
        raise InputError(f"{path}: nested deeper than {limits.NESTING} levels") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise InputError(f"{path}, line {line}: {error.problem}.\n{_advice(path)}") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a study file; `shotorder init DATA` writes one")
    return parse_study({"name": path.stem, **document}, str(path))


def study_of(keys: Mapping[str, Any]) -> tuple[StudyConfig, dict[str, Callable[..., Any]]]:
    """Read the keys as a file with them would be. Also return their functions, by name."""
    functions: dict[str, Callable[..., Any]] = {}

    def spelt(value: Any) -> str:
        if not callable(value):
            return str(os.fspath(value))
        name = f"{GIVEN}:{getattr(value, '__name__', type(value).__name__).strip('<>')}"
        name += "-2" * (name in functions)
        functions[name] = value
        return name

    try:
        plain = json.loads(json.dumps(dict(keys), default=spelt))
        root = yaml.compose(yaml.safe_dump(plain, sort_keys=False), Loader=yaml.BaseLoader)
        document = _as_typed(root, iter(range(limits.STUDY_VALUES)), 0) if root else {}
    except (TypeError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(
            f"A study holds text, numbers, paths, lists and dicts: {first_line(error)}"
        ) from None
    if callable(keys.get("model")):
        document["model"] = {"python": document["model"]}
    return parse_study({"name": "study", **document}, "The study"), functions


def _advice(path: Path) -> str:
    """Advise on a file that isn't YAML. Pasted text can have no-break spaces."""
    before, separator, _ = path.read_bytes().partition(":\N{NO-BREAK SPACE}".encode())
    if separator:
        line = before.count(b"\n") + 1
        return f"Line {line} has a no-break space after a colon; type an ordinary space there."
    return "Indent with spaces, and put text that has {{, a colon or # in double quotes."


def parse_section(
    kind: type[Parsed],
    document: dict[str, Any],
    origin: str,
    failure: type[InputError] = InputError,
) -> Parsed:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        raise failure(f"{origin}: {_describe(error, document)}") from None


def parse_study(document: dict[str, Any], origin: str) -> StudyConfig:
    study = _with_implied_keys(with_first_levels(parse_section(StudyConfig, document, origin)))
    if conflict := next(conflicts(study), None):
        raise InputError(f"{origin}: {conflict}")
    return study


def _with_implied_keys(study: StudyConfig) -> StudyConfig:
    prompt, implied = study.prompt, dict[str, Any]()
    needs_chat = study.model.hosted or prompt.messages or prompt.tools
    if needs_chat and "chat" not in prompt.model_fields_set:
        implied["prompt"] = prompt.model_copy(update={"chat": True})
    if study.model.hosted or study.generation or _calls_tools(study):
        implied["generation"] = _with_implied_settings(study)
    if study.examples.are_retrieved and "orders" not in study.model_fields_set:
        implied["orders"] = ["forward", "reverse", {"shuffle": 2}]
    return study.model_copy(update=implied)


def _calls_tools(study: StudyConfig) -> bool:
    return bool(study.prompt.tools and not (study.prompt.choices or study.judge))


def _with_implied_settings(study: StudyConfig) -> Generation:
    settings, implied = study.reply_settings, dict[str, Any]()
    has_answers = study.data.label or study.prompt.choices or study.judge or study.task
    if not (has_answers or settings.extract):
        implied["match"] = "reply"
    elif _calls_tools(study):
        implied["match"] = "tool-call"
    if study.prompt.logged:
        # A repair prompt would make another conversation of the logged one.
        implied |= {"repairs": 0, "max_tokens": _LOGGED_REPLY_TOKENS}
    unset = {key: value for key, value in implied.items() if key not in settings.model_fields_set}
    return settings.model_copy(update=unset)


def _describe(error: ValidationError, document: Any) -> str:
    """The most specific problem, under the user's own keys and not pydantic's union labels."""
    problems = []
    for problem in error.errors():
        keys, value = [], document
        for part in problem["loc"]:
            if isinstance(value, dict) and part in value:
                keys.append(str(part))
                value = value[part]
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            keys.append(str(problem["loc"][-1]))
            message = "this key is required"
        elif problem["type"] == "model_type":
            message = f"needs keys under it, not {brief(problem['input'])}"
        elif problem["type"] != "value_error":
            message += f", not {brief(problem['input'])}"
        problems.append((len(keys), f"{'.'.join(keys)}: {message}" if keys else message))
    return max(problems, key=lambda problem: problem[0])[1]


def _as_typed(node: yaml.Node, allowance: Iterator[int], depth: int) -> Any:
    """Keep every scalar as its text: YAML would turn the answer `no` into False."""

    def refuse(problem: str, at: yaml.Node) -> yaml.MarkedYAMLError:
        return yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)

    if depth > limits.NESTING or next(allowance, None) is None:
        raise refuse(f"over {limits.STUDY_VALUES:,} values or {limits.NESTING} levels", node)
    if isinstance(node, yaml.ScalarNode):
        unset = not node.style and node.value in ("", "~", "null")
        if not node.style and _JSON_SCALAR.fullmatch(node.value):
            return Unquoted(node.value)
        return Unset(node.value) if unset else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_as_typed(child, allowance, depth + 1) for child in node.value]
    mapping = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise refuse("a value that starts with {{ needs quotes", key)
        if key.value in mapping:
            raise refuse(f"the key {brief(key.value)} appears twice", key)
        mapping[key.value] = _as_typed(value, allowance, depth + 1)
    return mapping
