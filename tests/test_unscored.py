"""What a search's later rounds or a confirmation would refuse is refused while planning."""

import pytest
from helpers import HOSTED, read_json, shotorder, tickets, write_lines

from shotorder.data.files import Access
from shotorder.run.opening import open_study

PER_ITEM = {
    "data": {"pool": None, "label": "label"},
    "prompt": {"template": "Q: {{question}}\nA:", "choices": ["no", "yes"]},
    "items": {"count": 8, "reserve": 4},
    "examples": {"sets": None, "shots": None, "per_item": {"source": "item"}},
    "orders": "all",
}


def spoil(bench, rows, study, side, change):
    """Change the last row of the plan's `items` or `reserved`. Returns its id."""
    write_lines(bench.folder / "items.jsonl", rows)
    item = bench.plan(**study)[side][-1]
    rows = [row | change if str(row["id"]) == str(item) else row for row in rows]
    write_lines(bench.folder / "items.jsonl", rows)
    return str(item)


def refusal(bench, command, study):
    out = bench.new_out()
    said = shotorder(command, bench.study(**study), "--out", out, code=2).stderr
    assert not out.exists()
    return said


def own_examples(number=3, question="Own"):
    return [{"question": f"{question} {n}?", "answer": "yes"} for n in range(number)]


def with_examples():
    examples = own_examples()
    return [
        {"id": n, "question": f"Is {n}?", "examples": examples, "label": "no"} for n in range(12)
    ]


@pytest.mark.parametrize("command", ["search", "run"])
@pytest.mark.parametrize(
    ("ticket", "cause"), [("Hi </s> there", "control token"), ("word " * 600, "truncated")]
)
def test_a_reserved_item_is_checked_like_any_other(bench, command, ticket, cause):
    item = spoil(bench, tickets("items")[:12], {}, "reserved", {"ticket": ticket})
    said = refusal(bench, command, {})
    assert cause in said and item in said


@pytest.mark.parametrize("side", ["items", "reserved"])
def test_an_item_whose_own_examples_are_too_long(bench, side):
    change = {"examples": own_examples(question="word " * 200)}
    item = spoil(bench, with_examples(), PER_ITEM, side, change)
    assert f"item {item} has" in refusal(bench, "search", PER_ITEM)


@pytest.mark.parametrize("side", ["items", "reserved"])
def test_an_item_that_is_too_long_only_in_the_template_that_is_usually_shorter(bench, side):
    templates = {"wordy": "Route this. " * 5 + "{{ticket}}\nTeam:", "noted": "{{note}} {{ticket}}:"}
    study = {"vary": {"template": templates}, "prompt": {"template": None}}
    write_lines(bench.folder / "pool.jsonl", [row | {"note": "a"} for row in tickets("pool")])
    rows = [row | {"note": "a"} for row in tickets("items")[:12]]
    item = spoil(bench, rows, study, side, {"note": "word " * 600})
    said = refusal(bench, "search", study)
    assert "_noted" in said and item in said


def test_a_reserved_item_that_one_template_cannot_show_costs_no_call(bench, endpoint):
    templates = {"noted": "{{note.a}} {{ticket}}:", "wordy": "Route this. {{ticket}}\nTeam:"}
    study = {"model": HOSTED, "scoring": None, "prompt": {"template": None}}
    study |= {"vary": {"template": dict(reversed(templates.items()))}}
    note = {"note": {"a": "b"}}
    write_lines(bench.folder / "pool.jsonl", [row | note for row in tickets("pool")])
    rows = [row | note for row in tickets("items")[:12]]
    item = spoil(bench, rows, study, "reserved", {"note": {"c": "d"}})
    assert item in refusal(bench, "search", study) and not endpoint.requests


def test_reserved_items_with_too_few_examples_for_an_order(bench):
    study = PER_ITEM | {"items": {"count": 8, "reserve": 1}}
    spoil(bench, with_examples(), study, "reserved", {"examples": own_examples(2)})
    assert "no condition 'A_all-" in refusal(bench, "search", study)


def test_dropping_must_leave_a_reserved_item(bench):
    study = {"items": {"reserve": 1, "overlong": "drop"}}
    spoil(bench, tickets("items")[:12], study, "reserved", {"ticket": "word " * 600})
    assert "too long" in refusal(bench, "search", study)
    run = bench.search("--verify", "none", items={"reserve": 2, "overlong": "drop"})
    assert len(read_json(run / "confirm-1" / "plan.json")["dropped"]) == 1


@pytest.mark.parametrize("is_per_item", [False, True])
def test_the_limit_is_exact_where_tokens_merge_across_examples(bench, is_per_item):
    """With no separator, an answer and the next question join into other tokens in each order."""
    starts = ["ing", " my", "ment", "s", "ed", "x"]
    examples = [
        {"id": n, "question": f"{start} {n}?", "answer": answer, "label": answer}
        for n, (start, answer) in enumerate(zip(starts, ["ship", "pay", "charg"] * 2, strict=True))
    ]
    rows = [
        {"id": 10 + n, "question": f"{starts[n % 6]} a{n % 5}{n // 5}", "label": "pay"}
        | {"examples": (examples * 2)[n % 5 : n % 5 + 3]}
        for n in range(12)
    ]
    write_lines(bench.folder / "pool.jsonl", examples)
    write_lines(bench.folder / "items.jsonl", rows)
    prompt = {"template": "{{question}}:", "choices": ["ship", "pay", "charg"]}
    study = PER_ITEM | {"prompt": prompt | {"example_separator": ""}}
    if not is_per_item:
        study |= {"data": {"label": "label"}, "examples": {"sets": 2, "shots": 3}}
    # With every item scored, the plan has each one's examples.
    whole = bench.study(**study | {"items": {"count": 12, "reserve": 0}})
    builders = open_study(whole, Access()).plan().builders.values()
    longest = max(
        builder.case(item).request.length
        for builder in builders
        for item in builder.draw.items.values()
    )
    for limit, code in (longest, 0), (longest - 1, 2):
        path = bench.study(**study, model={"max_tokens": limit})
        shotorder("search", path, "--plan-only", "--out", bench.new_out(), code=code)


def test_a_run_that_was_planned_without_these_checks_still_exports(bench, monkeypatch):
    spoil(bench, tickets("items")[:12], {}, "reserved", {"ticket": "word " * 600})
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("shotorder.plan.planner.refuse_unaskable", lambda *_: None)
        run = bench.run("--verify", "none")
    shotorder("export", run, "--out", bench.folder / "prompt")
