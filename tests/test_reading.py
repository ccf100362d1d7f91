"""Reading a reply: it is right, wrong or unreadable."""

import json
import random
from fractions import Fraction
from functools import cache
from pathlib import Path

import pytest
from expectations import FOLDER
from helpers import HELPFUL, HOSTED, POLITE, ROOT, read_lines, write_lines
from hypothesis import given, settings
from hypothesis import strategies as st

from shotorder.data.dataset import Dataset
from shotorder.data.files import Access
from shotorder.data.rows import Item
from shotorder.prompt.rubric import Rubric
from shotorder.score.metrics import as_number, as_text
from shotorder.score.replies import ReplyReader
from shotorder.study.load import parse_study

CASES = ROOT / "tests" / "cases"
LETTERED = {"name": "better", "requirement": "Which?", "options": {"A": 1, "B": 0}}
SENTIMENTS = ("negative", "positive")


class Readers:
    """The reader of one study."""

    def __init__(self, **keys):
        base = {"model": HOSTED, "data": {"pool": "x", "items": "x"}}
        if "judge" not in keys:
            base["data"]["label"] = "y"
        prompt = {"template": "{{x}}\nSentiment:"} | keys.pop("prompt", {})
        self.study = study = parse_study(base | {"prompt": prompt} | keys, "test")
        dataset = Dataset(study, Path(), Access())
        self.rubric = Rubric(dataset) if study.judge else None
        self.run = ReplyReader(dataset, self.rubric)

    def read(self, reply, choices=(), gold=0, criterion=None):
        if criterion:
            choices = self.rubric.criteria[criterion].answers
        accepted = choices if self.study.is_free_text else choices[gold : gold + 1]
        item = Item(0, {}, "x\nSentiment:", choices, gold, accepted)
        return self.run.read(reply, item, criterion)


@cache
def _readers(frozen):
    return Readers(**json.loads(frozen))


def readers(**keys):
    return _readers(json.dumps(keys))


def grade(reply, criterion=HELPFUL, **generation):
    own = readers(judge={"criteria": [criterion]}, generation=generation)
    answer = own.read(reply, criterion=criterion["name"])
    return answer.failure or answer.score


def outcome(reply, gold, **generation):
    answer = readers(generation=generation).read(reply, (gold,))
    return "unreadable" if answer.failure else "right" if answer.correct else "wrong"


def choice(reply, choices=SENTIMENTS, **generation):
    own = readers(prompt={"choices": list(choices)}, generation=generation)
    position = own.read(reply, choices).prediction
    return None if position is None else choices[position]


@pytest.mark.parametrize("case", read_lines(CASES / "grades.jsonl"), ids=lambda x: x["reply"])
def test_grades_as_models_write_them(case):
    allowed = {
        "read": [case["grade"]],
        "unreadable": ["cut-off"],
        "read or unreadable": [case["grade"], "unparseable"],
    }
    assert grade(case["reply"]) in allowed[case["without_extract"]]
    if "extract" in case:
        assert grade(case["reply"], extract=case["extract"]) == case["grade"]


@pytest.mark.parametrize("case", read_lines(CASES / "answers.jsonl"), ids=lambda x: x["reply"])
def test_answers_as_text_and_as_numbers(case):
    for match in ("text", "number"):
        expected = case[f"as_{match}"] or "right or wrong or unreadable"
        assert outcome(case["reply"], case["gold"], match=match) in expected.split(" or ")


@pytest.mark.parametrize(
    "reply",
    [
        *("4", " 4.0\nFine.", "**Grade: 4**", "4/5", "4 out of 5", "4. It helps.", "4 - fine"),
        *("**Grade:** 4", "## Score: 4", "[[4]]", "Helpfulness: 4/5\nReason: it misses step 2."),
        *("4\n1. Clear\n2. Short", "4\nReason: 2 details are missing", "```\n4\n```"),
        "<|channel|>analysis<|message|>A 2?<|end|><|start|>assistant<|channel|>final<|message|>4",
        "[THINK]Maybe 2.[/THINK]4",
    ],
)
def test_readable_grades(reply):
    assert grade(reply) == 4


@pytest.mark.parametrize(
    "reply",
    [
        *("4/10", "3 or 4", "3-4", "3 - 4", "4.5", "4,5", "-4", "2 things are wrong", "Not 4"),
        *("1. Relevance", "1. Relevance: good", "1. **Relevance** is fine.", "Errors found: 1"),
        "1. It is on topic. 2. It is complete. Grade: 5",
        "1. It is on topic.\nI'd give it a 5.",
        "1. It is on topic.\n\nSo, 5.",
        "1. It is on topic.\n[RESULT] 4",
        "1. It is on topic.\nScore: 8/10",
        *("3\nRevised score: 3.5", "4 - out of 10", "Score: 4\n(out of 10)"),
        "1. It is on topic.\nMy rating is 5 given all this.",
        *("2\nActually, 4.", "2\n<score>4</score>", "2. Hmm\n4/5", "4: no wait, 3", "5 - 1 = 4"),
    ],
)
def test_what_could_mean_two_things_is_no_grade(reply):
    assert grade(reply) == "unparseable"


def test_the_lowest_grade_is_read_like_any_other():
    assert grade("1. It does not help.") == grade("1\nReason: rude") == 1


def test_verdicts():
    said = ["met.", "Not met", "UNMET: rude", "Cannot assess", "Metal", "MET or UNMET"]
    assert [grade(each, POLITE) for each in said] == [1, 0, 0, None, "unparseable", "unparseable"]
    assert {grade(x, POLITE) for x in ("Met: no", "**MET**: false", "MET - No")} == {"unparseable"}


def test_an_option_is_read_by_its_label_or_its_number():
    said = ["A", "B.", "1", "2) B", "**B**\nAnswer A is longer.", "1) B", "A or B"]
    expected = [1, 0, 1, 0, 0, "unparseable", "unparseable"]
    assert [grade(each, LETTERED) for each in said] == expected


@pytest.mark.parametrize(
    ("extract", "reply", "expected"),
    [
        ({"regex": r"Grade: (\d)"}, "Grade: 4/5", 4),
        ({"regex": r"Grade: (\d)"}, "Grade: 10", "unparseable"),
        ({"regex": r"Grade: (\d)"}, "Grade: 4.5", "unparseable"),
        ({"regex": r"Grade: (\d)"}, "Grade: 4/10", "unparseable"),
        ({"regex": r"Grade: (\d)"}, "Grade: 3 or 4", "unparseable"),
        ({"regex": r"(\d)"}, "I give it 3 out of 5", 3),
        ({"regex": r"\d"}, "It is -2", "unparseable"),
        ({"regex": r"Grade: (\d)"}, "<think>Grade: 2</think>No idea.", "unparseable"),
        ({"json": "score"}, '{"score": 4.0, "why": "two\nlines"}', 4),
        ({"json": "score"}, 'As {"score": <n>}: {"score": 4}', 4),
        ({"json": "grades.1"}, '{"grades": [2, 4]}', 4),
        ({"json": "score"}, '{"fluency": {"score": 5}, "score": 2', "unparseable"),
        ({"json": "score"}, '{"fluency": {"score": 5}}', "unparseable"),
        ({"json": "score"}, '{"score": 1} or {"score": 4}', "unparseable"),
        ({"json": "score"}, '{"score": 1, "score": 4}', "unparseable"),
        ({"json": "score"}, '{"score": true}', "unparseable"),
        ({"json": "score"}, '{"score": null}', "unparseable"),
        ({"json": "score"}, '{"a":' * 5000, "unparseable"),
        ("last-line", "1. It is on topic.\n2. It is complete.", "unparseable"),
        ("last-line", "It helps.\n```\nQuality: 4\n```", 4),
        ("first-line", "1. It is on topic.\n2. It is complete.\n5", "unparseable"),
        ("first-line", "4\nFluency: 2", 4),
        ("last-line", "Grade: 2\nConfidence: 5", "unparseable"),
        ("last-line", "Grade: 2\nFinal grade: 5", 5),
        ("last-line", "Grade: 4\nTo improve:\n1. Add a greeting.", "unparseable"),
        ("first-line", "Errors found: 1\nGrade: 4", "unparseable"),
        ({"json": "score"}, '{"why": "a "}" b", "part": {"score": 5}, "score": 2}', "unparseable"),
        ({"json": "score"}, '{ // mine\n"part": {"score": 5}, "score": 2}', "unparseable"),
        ({"json": "score"}, '{"score": 5}\nCorrection: {"score": 2,}', "unparseable"),
        ({"json": "score"}, 'It holds {"score": 5}, a trick. Score: 1', "unparseable"),
        ({"json": "score"}, 'Score: 4.\n{"score": 4, "why": "not score: 5"}', 4),
    ],
    ids=lambda value: str(value)[:40],
)
def test_extract_takes_a_whole_grade_or_nothing(extract, reply, expected):
    assert grade(reply, extract=extract) == expected


@pytest.mark.parametrize(
    ("pattern", "reply", "expected"),
    [
        (r"Score: (\d+)\.", "Score: 4.5", "unparseable"),
        (r"Score: (\d).*", "Score: 10", "unparseable"),
        (r"Score:.*(\d)", "Score: 4.5", "unparseable"),
        (r"Score:.*(\d)", "Score: 4/5", 4),
        (r"Score:\D*(\d)", "Score: -2", "unparseable"),
        (r"(\d+)", "Score: 4 (out of 5)", 4),
        (r"Score: (\d)", "Score: 4 (out of 10)", "unparseable"),
        (r"Score: (\d)", "Score: 3 and a half", "unparseable"),
        (r"Score: \**(\d)", "Score: **4**/10", "unparseable"),
        (r"Score: \**(\d)", "Score: **4**/5", 4),
        (r"\[\[(\d)\]\]", "[[4]]/10", "unparseable"),
        (r"Scores: (\d),\d", "Scores: 4,2", 4),
        (r"Scores: \d/(\d)", "Scores: 2/4", 4),
    ],
)
def test_a_regex_cuts_a_grade_only_where_it_says_so(pattern, reply, expected):
    assert grade(reply, extract={"regex": pattern}) == expected


@pytest.mark.parametrize(
    ("pattern", "reply", "gold", "expected"),
    [
        (r"answer is (.+?)\.", "The answer is 18.5.", "18", "wrong"),
        (r"answer is ([^.]+)", "The answer is 18.5.", "18.5", "right"),
        (r"answer is\D*(\d+)", "The answer is -5", "5", "wrong"),
        (r"(\d+)\D*$", "It is 1,200 eggs.", "1200", "right"),
        (r"(\d+)", r"\boxed{1{,}200}", "1200", "right"),
        (r"(\d+)", r"\boxed{\frac{1}{2}}", "2", "unreadable"),
        (r"(\d+)", "Step 1.\n18", "18", "unreadable"),
        (r"#### (\d+)", "#### 5 million", "5", "unreadable"),
        (r"#### (\d+)", "#### 3 1/2", "3", "unreadable"),
        (r"#### (\d+)", "#### 18 of them", "18", "right"),
    ],
)
def test_a_regex_takes_a_whole_number(pattern, reply, gold, expected):
    assert outcome(reply, gold, match="number", extract={"regex": pattern}) == expected


def test_a_regex_takes_a_whole_word():
    said = ["Verdict: UNMET", "It is not met", "MET", "See the method"]
    found = [grade(each, POLITE, extract={"regex": "(?i)(met)"}) for each in said]
    assert found == [0, 0, 1, "unparseable"]
    said = ["Both B and C", "Cannot tell", "A or B", "B and I am sure", "B, surely"]
    extract = {"regex": "Answer: ([A-D])"}
    found = [choice(f"Answer: {each}", tuple("ABCD"), extract=extract) for each in said]
    assert found == [None, None, None, "B", "B"]
    assert choice("Yes, I know", ("yes", "no"), extract={"regex": "(?i)yes|no"}) is None
    assert choice("optionB", tuple("AB"), extract={"regex": "option([AB])"}) == "B"
    assert choice("\u7b54\u6848\u662fB", tuple("AB"), extract={"regex": "[AB]"}) == "B"


def test_fixed_choices_are_read_or_unreadable():
    read = ["Positive.", "Sentiment: positive", "<think>negative?</think>positive", '"positive"']
    assert {choice(each) for each in read} == {"positive"}
    unread = ["not positive", "positive or negative", "good", "positive\nActually negative."]
    assert {choice(each) for each in unread} == {None}
    letters = tuple("ABCD")
    assert {choice(x, letters) for x in ("(B)", "B. Paris", "The answer is B.", "b")} == {"B"}
    assert {choice(x, letters) for x in ("A dog", "A, C", "A. one\nB. two")} == {None}
    later = ("A. Unlikely.\nThe best option is C", "A) is wrong.\nC is correct.", "B\nI choose C")
    assert {choice(x, letters) for x in later} == {None}
    assert [choice(x, ("C", "C++", "c")) for x in ("C++", "c", "C.")] == ["C++", "c", "C"]


@pytest.mark.parametrize(
    ("reply", "gold", "expected"),
    [
        (" The  Hague!", "Hague", "right"),
        ("Washington, D.C.", "washington dc", "right"),
        ("Answer: Paris\nReason: it is the capital", "Paris", "right"),
        ("Sentiment: Paris", "Paris", "right"),
        ("Sentiment: Paris", "Sentiment: Paris", "right"),
        ("Therefore, the correct answer is _Paris_.", "Paris", "right"),
        ("<thought>Lyon?</thought>Paris", "Paris", "right"),
        ("\u25c1think\u25b7Lyon?\u25c1/think\u25b7Paris", "Paris", "right"),
        ("<|begin_of_box|>Paris<|end_of_box|>", "Paris", "right"),
        ("Capital: Paris", "Paris", "unreadable"),
        ("Sure! Paris", "Paris", "unreadable"),
        ("- Paris", "Paris", "unreadable"),
        ("Paris (France)", "Paris", "unreadable"),
        ("Paris<|im_end|>", "Paris", "unreadable"),
        ("Sure, here you go:", "Paris", "unreadable"),
        ("Lyon", "Paris", "wrong"),
        ("Vitamin A", "vitamin", "wrong"),
        ("C++", "C", "wrong"),
        ("5!", "5", "wrong"),
        ("Let me think.\nParis", "Paris", "unreadable"),
        ("The capital is Paris.", "Paris", "unreadable"),
        ('{"answer": "Paris"}', "Paris", "unreadable"),
        ("3 + 4 = 7, so the answer is 7", "7", "unreadable"),
    ],
)
def test_free_text(reply, gold, expected):
    assert outcome(reply, gold) == expected
    if "\n" not in reply:
        assert outcome(reply, gold, extract="last-line") == expected


@pytest.mark.parametrize(
    ("reply", "gold", "expected"),
    [
        ("The answer is $1,200.00.", "1200", "right"),
        (r"$\boxed{18}$", "18", "right"),
        ("18 eggs", "18", "right"),
        ("1/2", "0.5", "right"),
        ("1 hour", "2 hours", "wrong"),
        ("2", "2 hours", "right"),
        ("2 hours", "2 minutes", "unreadable"),
        ("120 minutes", "2 hours", "unreadable"),
        ("18 at least", "18", "unreadable"),
        ("19", "18", "wrong"),
        ("5 million", "5", "unreadable"),
        ("18 or more", "18", "unreadable"),
        ("50%", "0.5", "unreadable"),
        ("3 + 4", "3", "unreadable"),
        ("1 1/2", "1", "unreadable"),
    ],
)
def test_numbers(reply, gold, expected):
    assert outcome(reply, gold, match="number") == expected


VALUES = st.builds(Fraction, st.integers(-2000, 2000) | st.integers(-(10**7), 10**7), st.just(100))
VALUES |= st.integers(-20, 20).map(Fraction)


@st.composite
def spelt(draw, values):
    value = draw(values)
    forms = ["{:.2f}", "{:,.2f}"] + ["{:.0f}", "{:,.0f}"] * (value.denominator == 1)
    digits = draw(st.sampled_from(forms)).format(float(abs(value)))
    if draw(st.booleans()) and digits.startswith("0."):
        digits = digits[1:]
    sign = draw(st.sampled_from("-\u2212\u2013")) if value < 0 else ""
    number = draw(st.sampled_from(["{0}{1}", "{0}${1}", "${0}{1}"])).format(sign, digits)
    around = ["{}", "{}.", "**{}**", "`{}`", "The answer is {}.", '"{}"', "\\boxed{{{}}}"]
    return value, draw(st.sampled_from(around)).format(number)


@st.composite
def near_misses(draw):
    """Two numbers that differ, if at all, in a sign or in where the point is."""
    value, text = draw(spelt(VALUES))
    related = [value, -value, value * 10, value * 100, value * 1000, value + 1]
    return (value, text), draw(spelt(st.sampled_from(related)))


@settings(max_examples=500)
@given(near_misses())
def test_normalising_never_equates_two_different_numbers(pair):
    (first, first_text), (second, second_text) = pair
    assert as_number(first_text) == str(first)
    assert (as_number(first_text) == as_number(second_text)) == (first == second)
    assert first == second or as_text(first_text) != as_text(second_text)


PIECES = [*'1245.,:/-)(*\n a!#$%`"B', " or ", "met", "UN", "not ", "Grade: ", " out of ", ". "]
PIECES += ["The ", "<think>", "</think>", '{"score": ', "}", "positive", "1. ", "000", " is "]
PIECES += ["helpfulness: 4\n", "polite: ", "\nReason: ", "```", "**", " step "]
PIECES += ["Sentiment: ", ": no", "Errors: ", "10", "option is ", '"score": 2', "{ //"]
EXTRACTS = [None, "last-line", "first-line", {"json": "score"}, {"regex": r"(\d|met|B)"}]
EXTRACTS += [{"regex": r".(\d|met|B)."}, {"regex": r"[-N](\d|met)[/ ]?"}]


def readings_of(reply, extract):
    generation = {"extract": extract} if extract else {}
    together = readers(judge={"criteria": [HELPFUL, POLITE], "calls": "all-in-one"})
    return [
        *(grade(reply, criterion, **generation) for criterion in (HELPFUL, POLITE, LETTERED)),
        choice(reply, ("positive", "B", "a"), **generation),
        *(outcome(reply, "1", match=match, **generation) for match in ("text", "number")),
        together.read(reply, criterion="polite").prediction,
    ]


def test_jumbled_replies_are_read_as_they_were_recorded(request):
    rng, path, readings = random.Random(0), FOLDER / "jumbled-replies.jsonl", []
    for _ in range(400):
        reply, extract = "".join(rng.choices(PIECES, k=rng.randint(1, 5))), rng.choice(EXTRACTS)
        readings.append([reply, extract, *readings_of(reply, extract)])
    if request.config.getoption("--record"):
        write_lines(path, readings)
    assert readings == read_lines(path)
