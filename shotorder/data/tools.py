"""The tools that a request offers a model."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from shotorder import limits
from shotorder.data.json_rows import read_document
from shotorder.errors import InputError, brief
from shotorder.study.schema import StudyConfig

Tool = dict[str, Any]


def as_tools(entries: list[Any]) -> list[Tool]:
    """Return the tools in OpenAI's shape. A bare function is given its wrapper."""
    tools = []
    for entry in entries:
        function = entry.get("function", entry) if isinstance(entry, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise InputError(f"prompt.tools has {brief(entry)}, which is no function with a name")
        tools.append({"type": "function", "function": entry} if function is entry else entry)
    for name, count in Counter(names_of(tools)).items():
        if count > 1:
            raise InputError(f"prompt.tools has {count} tools that are called {brief(name)}")
    return tools


def names_of(tools: list[Tool]) -> list[str]:
    """A provider's own tool, such as a web search, goes by its type."""
    functions = ((tool.get("function") or tool.get("custom") or tool, tool) for tool in tools)
    return [str(function.get("name") or tool.get("type")) for function, tool in functions]


def written_call(name: str, arguments: Any) -> str:
    """Spell an endpoint's call as most local models write theirs, so one reader takes both."""
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def with_tools_file(study: StudyConfig, base: Path) -> StudyConfig:
    """Put a file's tools into the study, where they are frozen like the rest of its prompt."""
    name = study.prompt.tools
    if not (isinstance(name, str) and name.lower().endswith(".json")):
        return study
    limits.check_size(base / name, limits.STUDY_BYTES)
    tools = read_document(name, base / name)
    tools = tools.get("tools") if isinstance(tools, dict) else tools
    if not (tools and isinstance(tools, list) and as_tools(tools)):
        raise InputError(f"prompt.tools: {name} must hold a list of tools")
    # A number that was read from a file keeps its spelling, and a plan has plain ones.
    tools = json.loads(json.dumps(tools))
    return study.model_copy(update={"prompt": study.prompt.model_copy(update={"tools": tools})})
