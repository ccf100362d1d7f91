"""Write documents.jsonl: each question with its first three passages. The right one is first."""

import json
from pathlib import Path

HERE = Path(__file__).parent


def main() -> None:
    lines = (HERE / "../data/nq-10docs/items.jsonl").read_text(encoding="utf-8").splitlines()
    with (HERE / "documents.jsonl").open("w", encoding="utf-8") as file:
        for row in map(json.loads, lines):
            print(json.dumps(row | {"documents": row["documents"][:3]}), file=file)


if __name__ == "__main__":
    main()
