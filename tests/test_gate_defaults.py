"""With no flags, the gate passes no judge that is wrong, and says what to do when in doubt."""

import re
import shlex

import numpy as np
import pytest
from helpers import HOSTED, read_json, replies, shotorder, write_lines
from simulated_judges import SCALES, even, skewed, trial
from test_gate import CLASSES, outcomes, rows, truth
from test_init_judge import ROWS, init


def test_a_steady_inverted_judge_fails(gate):
    inverted = rows(lambda _, __, item: 6 - truth(item))
    report = gate("FAIL", inverted)
    assert (report["rule"], report["agreement"]["kappa"]) == ("reliability", pytest.approx(-1))
    assert gate("PASS", inverted, *CLASSES)["rule"] == "classes"


@pytest.mark.slow
@pytest.mark.parametrize("shape", [even, skewed])
@pytest.mark.parametrize(
    ("fault", "has_gold"),
    [(fault, has_gold) for fault in (None, "random", "constant") for has_gold in (True, False)]
    + [("inverted", True)],
)
def test_simulated_judges_with_no_baseline(shape, fault, has_gold):
    decisions = [
        trial(seed, shape, SCALES[seed % 3], 4, fault, has_gold, has_baseline=False)
        for seed in range(60)
    ]
    passes = decisions.count("PASS") / len(decisions)
    assert passes <= 0.05 if fault else passes >= 0.9


@pytest.mark.slow
def test_a_change_that_breaks_only_the_users_own_prompt_fails(tmp_path, endpoint, gate):
    grades = {row["reply"]: int(row["score"]) for row in ROWS}
    position = {reply: n for n, reply in enumerate(grades)}

    def answer(messages):
        """Right with examples. Alone it is right on 80%, or on 28% when it is told to be brief."""
        asked = messages[-1]["content"]
        reply = asked.rpartition("Reply: ")[2]
        share = 1 if len(messages) > 1 else 0.28 if "brief" in asked else 0.8
        is_right = position[reply] * 7 % 25 < 25 * share
        return str(grades[reply] if is_right else 1 + (grades[reply] + 1) % 5)

    endpoint.answer = answer
    for name, request in [("before", ""), ("same", ""), ("after", " Be brief.")]:
        (folder := tmp_path / name).mkdir()
        init(folder, f"Grade from 1 to 5.{request} Reply: {{{{reply}}}}", "--hosted")
        shotorder("run", folder / "study.yaml", "--out", folder / "run")
    gate("PASS", tmp_path / "same" / "run", before=tmp_path / "before" / "run")
    report = gate("FAIL", tmp_path / "after" / "run", before=tmp_path / "before" / "run")
    assert (outcomes(report)["error"], outcomes(report)["zero-shot error"]) == ("PASS", "FAIL")
    zero_shot = report["zero_shot"]
    assert (
        zero_shot["agreement"]["exact"]
        < 0.4
        < 0.7
        < zero_shot["change"]["agreement_before"]["exact"]
    )


def test_zero_shot_in_a_score_file_is_compared_and_cannot_be_dropped(gate):
    def with_zero_shot(score):
        alone = {"example_config_id": "zero", "example_set_id": "zero"}
        return rows() + [x | alone | {"score": score(x["test_item_id"])} for x in rows()[:60]]

    before = with_zero_shot(truth)
    gate("PASS", before, before=before)
    gate("FAIL", with_zero_shot(lambda item: 6 - truth(item)), before=before)
    gate("FAIL", with_zero_shot(lambda item: None if item % 2 else truth(item)), before=before)
    assert outcomes(gate("INCONCLUSIVE", rows(), before=before))["zero-shot"] == "INCONCLUSIVE"


@pytest.mark.parametrize("rule", ["reliability", "classes"])
def test_nothing_depends_on_the_codes_of_unordered_classes(judge, endpoint, rule):
    topics = ["billing", "login", "shipping"]
    data = [row | {"topic": topics[n % 3]} for n, row in enumerate(replies())]
    write_lines(judge.folder / "topics.jsonl", data)
    topic = {row["reply"]: row["topic"] for row in data}

    def answer(messages):
        """It is drawn to one topic where the examples are long."""
        text = messages[-1]["content"]
        reply = text.rpartition("Reply: ")[2].removesuffix("\nGrade:")
        return "login" if (len(text) - len(reply)) % 3 == 0 and len(reply) > 30 else topic[reply]

    endpoint.answer = answer
    reports = []
    for codes in ([0, 1, 2], [5, -3, 0.5]):
        options = dict(zip(topics, codes, strict=True))
        criterion = {"name": "topic", "requirement": "Sort it.", "options": options}
        out = judge.run(
            model=HOSTED,
            data={"pool": "topics.jsonl", "items": "topics.jsonl"},
            judge={"criteria": [criterion | {"ordered": False}]},
            items=None,
            examples={"sets": 3},
        )
        shotorder("check", out, "--rule", rule, code=1)
        reports.append((read_json(out / "consistency.json"), read_json(out / "analysis.json")))
    assert reports[0] == reports[1]
    assert reports[0][0]["consistency_summary"]["items_affected_count"] > 0
    assert not re.search("severe|lenient|[Aa]verage each", str(reports[0]))


def test_the_sides_of_a_pair_come_from_the_declared_scale(gate):
    def pairs(swapped_score):
        return [
            {"example_config_id": "A", "test_item_id": item, "swap": swap, "score": score}
            for item in range(60)
            for swap, high in (("unswapped", 7), ("swapped", swapped_score))
            for score in [high if item % 2 else 1]
        ]

    assert outcomes(gate("PASS", pairs(6), "--scale", 1, 7))["swap"] == "PASS"
    assert outcomes(gate("FAIL", pairs(3), "--scale", 1, 7))["swap"] == "FAIL"


@pytest.mark.parametrize("seed", range(5))
def test_an_error_that_doubles_gets_a_next_step_that_works(gate, seed):
    def erring(share):
        """By one point on that share of items, up as often as down."""
        ranks = np.random.default_rng(seed).permutation(100)
        step = [1, 1, (-1, 1), -1, -1]

        def score(_, __, item):
            move = step[item % 5] if item % 5 != 2 else step[2][item % 2]
            return truth(item) + move * bool(ranks[item] < 100 * share)

        return rows(score, items=100)

    report = gate("INCONCLUSIVE", erring(0.4), before=erring(0.2))
    error = next(check for check in report["checks"] if check["name"] == "error")
    assert error["value"] == pytest.approx(0.05)
    limit = shlex.split(re.search(r"--limit \S+(?=\.$)", error["next_step"])[0])
    gate("PASS", erring(0.4), *limit, before=erring(0.2))
