"""What the tests of a search share."""

from itertools import chain

from helpers import HOSTED, read_json, tickets

WIDE = {"items": {"count": 40, "reserve": 20}, "orders": "all", "scoring": {"verify": 5}}
CHAT = {"model": HOSTED, "scoring": None, "placements": ["turns"]}
TEAM_OF = {row["ticket"]: row["team"] for row in tickets("items") + tickets("pool")}


def findings(out):
    return " ".join(chain(*read_json(out / "analysis.json")["findings"].values()))


def asked(messages):
    """The right answer, and the examples' answers."""
    ticket = messages[-1]["content"].removeprefix("Ticket: ").removesuffix("\nTeam:")
    return TEAM_OF[ticket], [each["content"] for each in messages if each["role"] == "assistant"]
