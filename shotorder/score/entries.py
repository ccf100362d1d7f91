"""The metrics whose answers name a list's entries: tool calls and rankings."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import log2
from typing import Any, Self

from shotorder.data.rows import Item
from shotorder.errors import InputError, brief
from shotorder.score.interface import TextMetric
from shotorder.score.objects import as_object, json_objects, one_spelling

NO_CALL = "none"
NDCG_DEPTH = 10
_NO_ITEM = Item(0, {}, "", (), None)
# A tool's name, and its arguments. Those that are no JSON object stay text.
Call = tuple[str, Any]
_CALL_MARK = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function[= ]")
# What is left of a reply that is nothing but JSON objects.
_JSON_ALONE = re.compile(r"(?:[\s\[\]{},;`]|json)*")
_ENTRY = r"(?:(?i:doc|document|passage|item|entry|candidate|option|no\.) ?)?[\[(#]?(\d{1,6})[\])]?"
_CHAIN = re.compile(
    rf"(?:[^:\d]{{0,60}}: *)?\[?{_ENTRY}(?:(?: *(?:>|->|[,;]) *| *(?=\[)| +){_ENTRY})*\]?\.?"
)
_PLACED = re.compile(r"\d+[.)] +(?=\S)|[-*] +")


def has_call_mark(reply: str) -> bool:
    return bool(_CALL_MARK.search(reply))


def readable_calls(reply: str) -> str:
    """Write a reply's marked calls as `name(arguments)`. Any other reply stays as it is."""
    calls = [
        *filter(
            None, map(_call_in, json_objects(reply, typed=True)[0] if has_call_mark(reply) else [])
        )
    ]
    return (
        "; ".join(f"{name}({json.dumps(given, ensure_ascii=False)})" for name, given in calls)
        or reply
    )


def _call_in(document: dict[str, Any]) -> Call | None:
    function = document.get("function", document)
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        return None
    arguments = function.get("arguments", function.get("parameters")) or {}
    if isinstance(arguments, str) and (spelt := as_object(arguments)):
        arguments = json.loads(spelt)
    return function["name"], arguments


def wanted_calls(labels: Sequence[str]) -> Iterator[Call]:
    """Read labels that are a tool's name, or an object with its name and any arguments."""
    for label in labels:
        call = _call_in(json.loads(spelt)) if (spelt := as_object(label)) else (label, {})
        if not (call and isinstance(call[1], dict)):
            raise InputError(
                f"the label {brief(label)} needs a `name`, and any `arguments` by name"
            )
        yield call


@dataclass(frozen=True)
class _OfItem(TextMetric):
    item: Item = _NO_ITEM

    def for_item(self, item: Item) -> Self:
        return replace(self, item=item)

    def one_line(self, lines: list[str]) -> str | None:
        return "\n".join(lines)


class ToolCall(_OfItem):
    """An answer is the reply's calls, in any order. To call no tool is an answer too."""

    reads_whole_reply = True

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        objects, rest = json_objects(line, typed=True)
        is_marked = has_call_mark(line)
        are_calls = is_marked or _JSON_ALONE.fullmatch(rest)
        calls = list(filter(None, map(_call_in, objects))) if are_calls else []
        # A call in a form that we can't parse mustn't pass for no call.
        is_code = any(line.lstrip("[`").startswith(f"{name}(") for name in self.item.entries)
        if (not calls and (is_marked or is_code)) or any(type(x) is not dict for _, x in calls):
            return None
        return one_spelling(sorted(calls, key=one_spelling))

    def is_right(self, answer: str, labels: Sequence[str]) -> bool:
        calls, wanted = json.loads(answer), list(wanted_calls(labels))
        if not calls:
            return any(name not in self.item.entries for name, _ in wanted)
        return all(any(_fulfils(call, label) for label in wanted) for call in calls)

    def credit_of_label(self, label: str, labels: Sequence[str]) -> float:
        calls = [call for call in wanted_calls([label]) if call[0].casefold() != NO_CALL]
        return self.credit(one_spelling(calls), labels)

    def value(self, answer: str, line: str) -> Any:
        return [{"name": name, "arguments": arguments} for name, arguments in json.loads(answer)]

    def entries(self, answer: str) -> list[int]:
        tools = self.item.entries
        return [tools.index(name) for name, _ in json.loads(answer) if name in tools]


def _fulfils(call: Call, label: Call) -> bool:
    arguments = call[1] if isinstance(call[1], dict) else {}
    return call[0] == label[0] and all(
        name in arguments and one_spelling(arguments[name]) == one_spelling(value)
        for name, value in label[1].items()
    )


class Ranking(_OfItem):
    """A reply gives positions from 1. The answer is the entries that stood there."""

    gives_partial_credit, has_constant = True, False

    def answer(self, line: str, labels: Sequence[str], is_extracted: bool) -> str | None:
        positions, shown = positions_in(line), self.item.shown
        if not positions or not all(1 <= position <= len(shown) for position in positions):
            return None
        return json.dumps([shown[position - 1] for position in dict.fromkeys(positions)])

    def credit(self, answer: str, labels: Sequence[str]) -> float:
        return ndcg(self.entries(answer), self.item.gains)

    def identity(self, answer: str) -> str:
        return str(self.entries(answer)[0])

    def entries(self, answer: str) -> list[int]:
        return list(json.loads(answer))


def positions_in(reply: str) -> list[int] | None:
    """Read one chain such as `[2] > [1]` or `2, 1`, or a list with one entry on each line."""
    lines = reply.replace("**", "").replace('"', "").splitlines()
    listed = [line[lead.end() :] for line in lines if (lead := _PLACED.match(line))]
    if listed[1:] or (lines[1:] and all(re.fullmatch(_ENTRY, line) for line in lines)):
        entries = [re.match(rf"{_ENTRY}(?:$|(?<=\])|[:.)] | - )", x) for x in listed or lines]
        return [int(entry[1]) for entry in entries if entry] if all(entries) else None
    chains = {tuple(re.findall(r"\d+", line)) for line in lines if _CHAIN.fullmatch(line)}
    return list(map(int, chains.pop())) if len(chains) == 1 else None


def ndcg(ranked: Sequence[int], gains: Sequence[float]) -> float:
    """Compute nDCG@10 with linear gains, as trec_eval does."""

    def discounted(values: Sequence[float]) -> float:
        return sum(gain / log2(rank + 2) for rank, gain in enumerate(values[:NDCG_DEPTH]))

    return discounted([gains[entry] for entry in ranked]) / discounted(sorted(gains, reverse=True))
