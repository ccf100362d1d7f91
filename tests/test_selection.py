"""Which examples are drawn, and in which orders."""

import copy
import hashlib
import math
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from helpers import TEAMS, prompts_of, read_json, read_lines, tickets, write_lines
from hypothesis import given
from hypothesis import strategies as st

from shotorder.data.dataset import Dataset
from shotorder.data.files import Access
from shotorder.data.golds import read_rows
from shotorder.data.tables import DataTable
from shotorder.errors import InputError
from shotorder.plan.conditions import contrasts, cross
from shotorder.plan.draw import draw, with_defaults
from shotorder.plan.factors import ExampleSet, ItemProfile
from shotorder.plan.items import Sides
from shotorder.plan.labelling import Labelling
from shotorder.plan.retrieval import Retrieval
from shotorder.prompt import orders
from shotorder.prompt.style import PromptStyle
from shotorder.study.schema import StudyConfig


def drawn_sets(dataset):
    study = with_defaults(dataset)
    part = Labelling(Sides(study, *read_rows(dataset)))
    return draw(study, [part], len, False, Retrieval())[None, None].sets


def in_memory(pool, items, classes, examples):
    study = StudyConfig.model_validate(
        {
            "model": "unused",
            "data": {"pool": "pool", "label": "label"},
            "prompt": {"template": "{{text}}", "choices": classes},
            "examples": examples,
        }
    )
    dataset = Dataset(study, None, Access())
    for name, rows in (("pool", pool), ("items", items)):
        vars(dataset)[name] = table = DataTable()
        table.begin(name)
        for number, row in enumerate(rows):
            table.add(number, row)
    vars(dataset)["is_one_source"] = False
    return dataset


@given(
    random=st.randoms(use_true_random=False),
    select=st.sampled_from(["balanced", "random", "coverage"]),
    width=st.integers(2, 5),
    sets=st.integers(1, 3),
    shots=st.integers(1, 7),
    seed=st.integers(0, 99),
)
def test_draws_are_exact_balanced_and_free_of_leaks(random, select, width, sets, shots, seed):
    classes = list("abcde"[:width])
    spellings = ["text {}", " TEXT  {} "]
    pool = [
        {"text": random.choice(spellings).format(n % 70), "label": classes[n % 70 % width]}
        for n in range(120)
    ]
    items = [{"text": f"text {n}", "label": "a"} for n in random.sample(range(70), 2)]
    untouched = copy.deepcopy(pool)
    dataset = in_memory(
        pool, items, classes, {"sets": sets, "shots": shots, "select": select, "seed": seed}
    )
    drawn = drawn_sets(dataset)
    assert [len(each.members) for each in drawn] == [shots] * sets
    numbers = [
        row["text"].split()[1] for row in [pool[n] for each in drawn for n in each.members] + items
    ]
    assert len(set(numbers)) == len(numbers)
    assert pool == untouched
    for each in drawn:
        counts = Counter(pool[n]["label"] for n in each.members)
        if select == "balanced":
            assert max(counts.values()) - min(counts[name] for name in classes) <= 1
        if select == "coverage":
            assert len(counts) == min(shots, width)
    # No usable row is passed over: in hash order, each class's first new texts are the ones drawn.
    if select != "coverage":
        seen = {row["text"].split()[1] for row in items}
        usable = defaultdict(list)
        for n in sorted(range(120), key=lambda n: hashlib.sha256(f"{seed}:{n}".encode()).digest()):
            if pool[n]["text"].split()[1] not in seen:
                seen.add(pool[n]["text"].split()[1])
                usable[pool[n]["label"] if select == "balanced" else ""].append(n)
        taken = {n for each in drawn for n in each.members}
        for rows in usable.values():
            assert set(rows[: len(taken.intersection(rows))]) == taken.intersection(rows)


def labels_drawn(classes, **examples):
    pool = [{"text": f"t{n}", "label": classes[n % len(classes)]} for n in range(60)]
    dataset = in_memory(pool, [{"text": "item", "label": classes[0]}], classes, examples)
    return ["".join(pool[n]["label"] for n in each.members) for each in drawn_sets(dataset)]


def test_remainder_rotates_through_the_sets():
    assert labels_drawn(list("abc"), sets=3, shots=5) == ["abcab", "abcac", "abcbc"]


def test_numeric_scale_is_covered_from_end_to_end():
    assert labels_drawn(list("1234567"), sets=2, shots=3) == ["147", "147"]


def test_short_class_is_named():
    with pytest.raises(InputError, match="20 usable rows of class 'a', and the study needs 21"):
        labels_drawn(list("abc"), sets=7, shots=9)


designs = st.one_of(
    st.sampled_from(["forward", "reverse", "all", "latin", "swap-middle", "move-last"]),
    st.integers(1, 24),
    st.permutations([1, 2, 3, 4, 5]),
)


@given(
    listed=st.lists(designs, min_size=1, max_size=3),
    seed=st.integers(0, 99),
    small=st.integers(1, 4),
)
def test_conditions_are_distinct_permutations(listed, seed, small):
    listed = [x for x in listed if not isinstance(x, int)] + [
        x for x in listed if isinstance(x, int)
    ][:1]
    study = StudyConfig.model_validate(
        {"model": "unused", "orders": listed, "examples": {"seed": seed}}
    )
    sets = [(name, [f"{name}{n}" for n in range(size)]) for name in "AB" for size in (small, 5)]
    crossed = cross(study, ItemProfile(), [ExampleSet(*each) for each in sets], PromptStyle())
    conditions = [condition for condition, _ in crossed]
    assert (
        len({tuple(x.examples) for x in conditions})
        == len({x.name for x in conditions})
        == len(conditions)
    )
    assert all(
        sorted(x.examples) == [f"{x.set}{n}" for n in range(x.shots)] for x in conditions[1:]
    )
    assert len(contrasts(conditions)) <= 4 * len(conditions)
    named = {condition.name: condition for condition in conditions}
    for first, second in contrasts(conditions):
        differing = named[first].levels.items() - named[second].levels.items()
        assert len(differing) == 1


@given(design=designs.filter(lambda x: not isinstance(x, list)), shots=st.integers(4, 6))
def test_designs_have_their_stated_size(design, shots):
    found = orders.expand(design, shots, 0)
    assert len(set(found)) == len(found) == orders.size(design, shots)
    assert len(found) == {"all": math.factorial(shots), "move-last": shots}.get(design, len(found))


@pytest.mark.parametrize("shots", range(2, 10))
def test_williams_square_balances_slots_and_neighbours(shots):
    square = orders.expand("latin", shots, 0)
    slots = Counter(pair for order in square for pair in enumerate(order))
    neighbours = Counter(pair for order in square for pair in pairwise(order))
    assert (len(slots), len(neighbours)) == (shots * shots, shots * (shots - 1))
    assert len(set(slots.values())) == len(set(neighbours.values())) == 1


def test_small_designs():
    assert orders.expand("swap-middle", 4, 0) == [(0, 1, 2, 3), (0, 2, 1, 3)]
    assert orders.expand("move-last", 3, 0) == [(0, 1, 2), (0, 2, 1), (2, 0, 1)]
    assert len(set(orders.expand(50, 64, 0))) == 50
    assert orders.expand(5, 8, 0) != orders.expand(5, 8, 1)


def test_seeds_are_never_ignored(bench):
    base = bench.plan()
    assert bench.plan(items={"seed": 1})["items"] != base["items"]
    assert bench.plan(examples={"seed": 1})["conditions"][1] != base["conditions"][1]


def test_named_rows_reach_the_prompt_in_their_order(bench):
    pool = tickets("pool")
    pool[0]["ticket"] = "How many chromosomes in a human somatic cell?"
    write_lines(bench.folder / "pool.jsonl", pool)
    named = {"mine": [7, "ea3ac99c510c649c742cc27f29da3ece", 3]}
    out = bench.run(examples={"sets": named}, orders=["forward", [3, 1, 2]])
    item = read_json(out / "plan.json")["items"][0]
    expected = "".join(
        f"Ticket: {pool[n]['ticket']}\nTeam: {pool[n]['team']}\n\n" for n in (2, 6, 0)
    )
    assert prompts_of(out)["mine_list-2", item].startswith(expected)
    assert "Valid: 1 to 45" in bench.refusal(examples={"sets": {"A": [1, 2, 46]}})


def test_leaks_are_by_text_and_not_by_id(bench):
    pool = tickets("pool")
    # An unscored row of the items split, in another case and spacing.
    pool[4]["ticket"] = f" {tickets('items')[11]['ticket'].upper()}  "
    write_lines(bench.folder / "pool.jsonl", pool)
    message = bench.refusal(examples={"sets": {"A": [1, 5, 2]}})
    assert "examples.sets.A: 5 (pool.jsonl, line 5)" in message and "Name another row" in message
    everything = {"sets": 1, "shots": 45, "select": "random"}
    assert "44 usable rows" in bench.refusal(examples=everything)
    bench.run(data={"id": None}, examples={"sets": {"A": [0, 1, 2]}})


def test_named_rows_of_one_file_are_never_items(bench):
    named = {"A": list(range(1, 9))}
    out = bench.run(
        data={"items": "pool.jsonl"},
        items=None,
        examples={"sets": named, "shots": [2, 8]},
        scoring={"verify": 2},
    )
    assert min(read_json(out / "plan.json")["items"]) > 8


def test_several_shot_counts(bench):
    out = bench.run(examples={"shots": [0, 1, 3], "sets": 1})
    shots = {r["condition"]: len(r["examples"]) for r in read_lines(out / "records.jsonl")}
    assert shots == {"zero": 0, "A_1shot_forward": 1, "A_3shot_forward": 3, "A_3shot_reverse": 3}
    assert ["A_1shot_forward", "A_3shot_forward"] in read_json(out / "plan.json")["contrasts"]


def test_coverage_over_criteria_skips_rows_with_a_missing_label(bench):
    pool = [row | {"tone": "calm", "urgent": "no"} for row in tickets("pool")]
    pool[9] |= {"tone": "angry", "urgent": "yes"}
    pool[10] |= {"tone": "odd", "urgent": ""}
    write_lines(bench.folder / "pool.jsonl", pool)
    out = bench.run(examples={"sets": 1, "select": "coverage", "criteria": ["tone", "urgent"]})
    chosen = read_json(out / "plan.json")["conditions"][1]["examples"]
    assert 10 in chosen[:2] and 11 not in chosen


def test_reasons_are_shown_and_change_no_draw(bench):
    pool = [
        row | {"why": f"rule {row['id']}" if row["team"] == TEAMS[0] else ""}
        for row in tickets("pool")
    ]
    write_lines(bench.folder / "pool.jsonl", pool)
    out = bench.run(examples={"reason": "why"})
    plan = read_json(out / "plan.json")
    first = plan["conditions"][1]["examples"]
    assert first == bench.plan()["conditions"][1]["examples"]
    prompt = prompts_of(out)["A_forward", plan["items"][0]]
    assert f"Team: billing\nReason: rule {first[0]}\n\n" in prompt and prompt.count("Reason") == 1


def test_items_follow_hash_order(bench):
    ids = sorted(range(101, 113), key=lambda n: hashlib.sha256(f"5:{n}".encode()).hexdigest())
    plan = bench.plan(items={"seed": 5})
    assert (plan["items"], plan["reserved"]) == (ids[:4], ids[4:6])


@given(
    design=st.sampled_from(["forward", "reverse", "cyclic", "latin", "move-last", "all", 3]),
    longest=st.integers(3, 5),
    length=st.integers(0, 5),
)
def test_every_order_is_a_permutation_of_a_list_of_any_length(design, longest, length):
    entries = [f"entry {n}" for n in range(length)]
    for order in orders.distinct_orders([design], [longest], seed=0, is_per_item=False):
        arranged = order.arranged(entries)
        assert sorted(arranged) == entries
        assert [arranged[slot] for slot in order.slots(length)] == entries
