"""Write tools.jsonl: BFCL's requests, with its Python type names turned into JSON Schema's."""

import json
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def with_json_types(schema: dict[str, Any]) -> dict[str, Any]:
    kind = schema.get("type")
    return schema | {"type": TYPES[kind]} if isinstance(kind, str) and kind in TYPES else schema


def main() -> None:
    lines = (HERE / "../data/bfcl/multiple.jsonl").read_text(encoding="utf-8").splitlines()
    with (HERE / "tools.jsonl").open("w", encoding="utf-8") as file:
        for line in lines:
            row = json.loads(line, object_hook=with_json_types)
            kept = {name: row[name] for name in ("tools", "gold_name")}
            print(json.dumps({"request": row["messages"][-1]["content"], **kept}), file=file)


if __name__ == "__main__":
    main()
