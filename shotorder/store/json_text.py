"""How a JSON file is laid out."""

import json
from typing import Any


def json_text(value: Any) -> str:
    return _indented(value, "") + "\n"


def _indented(value: Any, margin: str) -> str:
    """JSON with lists of plain values on one line, so that a plan stays short enough to read."""
    inner = margin + "  "
    if isinstance(value, dict) and value:
        lines = [f"{json.dumps(key)}: {_indented(entry, inner)}" for key, entry in value.items()]
        opening, closing = "{}"
    elif isinstance(value, list) and value and isinstance(value[0], dict | list | tuple):
        lines = [_indented(entry, inner) for entry in value]
        opening, closing = "[]"
    else:
        return json.dumps(value, allow_nan=False)
    return f"{opening}\n{inner}" + f",\n{inner}".join(lines) + f"\n{margin}{closing}"
