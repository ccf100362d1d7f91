"""Logs of chat requests, and the two commands that study them."""

import csv
from pathlib import Path

import yaml
from helpers import read_lines, shotorder, write_lines

TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def asking(text, system="Answer.", **fields):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    return {"model": "old-model", "messages": messages, **fields}


def with_documents(number, count=4):
    blocks = "\n".join(f"<doc>fact {number}-{n}</doc>" for n in range(count))
    return asking(f"{blocks}\nQuestion {number}?", max_tokens=20)


def nq_log(public_data, count, documents=10):
    def request(row):
        shown = enumerate(row["documents"][:documents], 1)
        lines = "\n".join(f"[{n}] {d['title']}: {d['text']}" for n, d in shown)
        return asking(f"{lines}\n\nQuestion: {row['question']}", max_tokens=16, temperature=0)

    return list(map(request, read_lines(public_data / "nq-10docs" / "items.jsonl")[:count]))


def bfcl_log(public_data, count):
    def typed(value):
        if isinstance(value, dict):
            kind = value.get("type")
            renamed = {"type": TYPES[kind]} if isinstance(kind, str) and kind in TYPES else {}
            return {key: typed(inner) for key, inner in value.items()} | renamed
        return list(map(typed, value)) if isinstance(value, list) else value

    def line(number, row):
        tools = [{"type": "function", "function": typed(tool)} for tool in row["tools"]]
        body = {"model": "old-model", "messages": row["messages"], "tools": tools}
        body |= {"temperature": 0, "max_tokens": 100, "tool_choice": "required"}
        return {"custom_id": f"request-{number}", "method": "POST", "url": "/v1/x", "body": body}

    rows = read_lines(public_data / "bfcl" / "multiple.jsonl")[:count]
    return [line(number, row) for number, row in enumerate(rows)]


class Log:
    def __init__(self, folder, rows, *flags, model=("--model", "mock", "--hosted")):
        self.folder, self.study, self.out = folder, folder / "study.yaml", folder / "run"
        self.private, path = Path(f"{self.out}-private"), folder / "requests.jsonl"
        write_lines(path, rows)
        self.said = shotorder("init", path, *model, "--out", self.study, *flags).stdout

    @property
    def keys(self):
        return yaml.safe_load(self.study.read_text())

    def change(self, **sections):
        keys = self.keys
        keys |= {name: keys.get(name, {}) | values for name, values in sections.items()}
        self.study.write_text(yaml.safe_dump(keys))

    def run(self, *flags, code=0):
        result = shotorder("run", self.study, "--out", self.out, *flags, code=code)
        if not code and "--plan-only" not in flags:
            shotorder("audit", self.out, "--private", self.private)
        return result

    def flips(self):
        return flips_of(self.out)


def flips_of(out):
    with (Path(f"{out}-private") / "flips.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
