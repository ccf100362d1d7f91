"""What a search says of its choice, and which reserved items and answers count."""

import re
from collections import Counter

import pytest
from helpers import HOSTED, TEAMS, read_json, read_lines, shotorder, tickets, write_lines
from mock_endpoint import error
from searches import CHAT, WIDE, asked, findings

ONE_SET = WIDE | CHAT | {"examples": {"sets": 1, "shots": 3}}
OUTAGES = ["--budget", "60%", "--retries", 0, "--accept-outages"]


def planted(bench, endpoint, study, usual, of_best):
    """One order is right in the rounds. The functions get a reserved item's number too."""
    reserved = list(map(str, bench.plan(**study)["reserved"]))
    numbers = {
        x["ticket"]: reserved.index(x["id"]) for x in tickets("items") if x["id"] in reserved
    }

    def answer(messages):
        right, shown = asked(messages)
        number = numbers.get(messages[-1]["content"][len("Ticket: ") : -len("\nTeam:")])
        if shown != TEAMS[::-1]:
            return usual(right, number)
        return right if number is None else of_best(right, number)

    endpoint.answer = answer


def wrong(right):
    return TEAMS[TEAMS.index(right) - 1]


def test_the_verdict_applies_the_frozen_offsets(wide):
    out = wide.search("--budget", "30%", "--calibration", "Batch", **WIDE)
    log = read_json(out / "search.json")
    tested = [
        x for x in read_lines(out / "confirm-1/records.jsonl") if x["condition"] == log["choice"]
    ]
    shifted = [[a + b for a, b in zip(x["scores"], log["offsets"], strict=True)] for x in tested]
    right = sum(own.index(max(own)) == x["gold"] for own, x in zip(shifted, tested, strict=True))
    assert read_json(out / "analysis.json")["search"]["accuracy"] == pytest.approx(right / 20)
    assert "with batch calibration" in findings(out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_right", "lead"),
    [
        (lambda shown: not shown, "Nothing beat the prompt with no examples, so ship that one"),
        (lambda shown: True, "Nothing beat the prompt with no examples, so ship that one"),
        (lambda shown: shown, "Nothing beat your first prompt, so keep A_forward."),
    ],
)
def test_it_says_when_nothing_beat_the_baselines(wide, endpoint, is_right, lead):
    endpoint.answer = lambda x: asked(x)[0] if is_right(asked(x)[1]) else "billing"
    out = wide.search("--budget", "30%", **WIDE | CHAT)
    assert findings(out).startswith(lead)


@pytest.mark.slow
def test_a_failed_answer_counts_as_wrong_however_many_calls_run_at_once(wide, endpoint):
    def answer(messages):
        right, shown = asked(messages)
        return "Let me see." if right == "account" and not shown else right

    endpoint.answer, study = answer, WIDE | CHAT | {"generation": {"repairs": 0}}
    runs = [wide.search("--budget", "40%", "--concurrency", n, **study) for n in (1, 16)]
    assert read_json(runs[0] / "search.json") == read_json(runs[1] / "search.json")
    tested = read_lines(runs[0] / "confirm-1" / "records.jsonl")
    failed = sum(each["prediction"] is None for each in tested)
    assert failed > 2 and f"without examples scores {1 - failed / 20:.1%}" in findings(runs[0])
    assert f"count as wrong ({failed} in zero)" in findings(runs[0])


def test_an_item_that_an_outage_took_counts_for_no_prompt(wide, endpoint):
    study = WIDE | CHAT
    lost = wide.plan(**study)["reserved"][0]
    [ticket] = [row["ticket"] for row in tickets("items") if row["id"] == str(lost)]
    endpoint.answer = lambda x: error(503, "Busy") if ticket in x[0]["content"] else asked(x)[0]
    out = wide.search("--budget", "20%", "--retries", 0, "--accept-outages", **study)
    assert "scores 100.0% on 19 reserved items" in findings(out)
    assert "An outage took 1 more item," in findings(out)


@pytest.mark.slow
@pytest.mark.parametrize(("lost", "lead"), [(1, "Ship"), (10, "Nothing was shown")])
def test_a_gain_that_an_outage_could_explain_is_not_shipped(wide, endpoint, lost, lead):
    def usual(right, number):
        return right if number in range(lost) else wrong(right)

    planted(wide, endpoint, ONE_SET, usual, lambda x, n: error(503, "Busy") if n < lost else x)
    said = findings(wide.search(*OUTAGES, **ONE_SET))
    assert said.startswith(lead) and f"An outage took {lost} more" in said
    assert ("could explain the gain" in said) == (lost == 10)


@pytest.mark.slow
def test_an_outage_in_the_rounds_gets_a_caution(wide, endpoint):
    def answer(messages):
        return error(503, "Busy") if asked(messages)[1] == TEAMS[::-1] else asked(messages)[0]

    endpoint.answer = answer
    out = wide.search(*OUTAGES, **ONE_SET)
    lost = sum(each["prediction"] is None for each in read_lines(out / "records.jsonl"))
    assert lost > 1 and f"An outage took {lost} answers in the rounds" in findings(out)


@pytest.mark.slow
def test_every_repeat_counts_in_the_test(wide, endpoint):
    study, calls = ONE_SET | {"generation": {"repairs": 0, "repeats": 2}}, Counter()

    def of_best(right, number):
        calls[number] += 1
        return right if calls[number] == 1 else "Let me see."

    planted(wide, endpoint, study, lambda right, _: wrong(right), of_best)
    said = findings(wide.search("--budget", "60%", "--concurrency", 1, **study))
    assert " scores 50.0% on" in said and "count as wrong (20 in A_" in said


@pytest.mark.slow
def test_a_judge_is_set_against_one_grade_for_all_on_its_labelled_items(judge, endpoint):
    grades = [4, 4, 5, 2, None]
    rows = [{"id": n, "reply": f"Reply {n}", "helpfulness": grades[n % 5]} for n in range(100)]
    write_lines(judge.folder / "replies.jsonl", rows[:20])
    write_lines(judge.folder / "graded.jsonl", rows[20:])

    def answer(messages):
        number = int(re.findall(r"Reply (\d+)", str(messages))[-1])
        return "3" if grades[number % 5] else "Let me see."

    endpoint.answer = answer
    study = {"model": HOSTED, "data": {"items": "graded.jsonl"}, "generation": {"repairs": 0}}
    out = judge.search("--budget", "90%", **study, items={"count": 20, "reserve": 40})
    given = [grades[n % 5] for n in read_json(out / "plan.json")["reserved"] if grades[n % 5]]
    constant = 1 - sum(abs(each - 4) for each in given) / 4 / len(given)
    assert f"same answer scores {constant:.1%}" in findings(out)
    assert f"leaves out {40 - len(given)} reserved items" in findings(out)
    assert "count as wrong" not in findings(out)


@pytest.mark.slow
def test_with_no_reserve_it_holds_items_back_and_says_so(wide):
    out = wide.search("--budget", "20%", **WIDE | {"items": None})
    plan, third = read_json(out / "plan.json"), len(tickets("items")) // 3
    assert (len(plan["items"]), len(plan["reserved"])) == (len(tickets("items")) - third, third)
    assert f"it held back {third}" in findings(out)
    again = wide.search("--budget", "20%", "--seed", 1, **WIDE | {"items": None})
    assert "no longer held out" in findings(again) and "(use 2)" in findings(again)


@pytest.mark.slow
def test_reserved_items_stay_used_when_their_file_is_edited_or_their_run_reused(wide, endpoint):
    endpoint.answer, study = lambda messages: "billing", WIDE | CHAT
    first, rows = wide.search(**study), tickets("items")
    elsewhere = wide.folder / "elsewhere" / "run"
    flags = ["--out", elsewhere, "--seed", 1, "--reuse", first]
    shotorder("search", wide.study(**study), *flags)
    assert "no longer held out" in findings(elsewhere)
    write_lines(wide.folder / "items.jsonl", [*rows, rows[0] | {"id": "new", "ticket": "Hello?"}])
    assert "no longer held out" in findings(wide.search(**study))
    write_lines(wide.folder / "items.jsonl", [x | {"ticket": f"New {x['id']}"} for x in rows])
    assert "20 reserved items." in findings(wide.search(**study))
