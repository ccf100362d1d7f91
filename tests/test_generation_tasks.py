"""lm-eval's generation tasks. lm-eval itself marks the same replies, and builds the prompts."""

import json
from pathlib import Path

import pytest
import yaml
from helpers import (
    HOSTED,
    SMALL,
    prompts_of,
    read_json,
    read_lines,
    reseal,
    save_model,
    shotorder,
    tiny_model,
    write_lines,
)

from shotorder import load_study
from shotorder.data.task_files import shipped_index

TRUST = ["--allow-task-code"]
BARE = {"prompt": None, "scoring": None, "examples": None, "zero_shot": False, "orders": "forward"}
SUMS = {
    "task": "sums",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"train": "pool.jsonl", "test": "items.jsonl"}},
    "training_split": "train",
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "Question: {{question}}\nAnswer:",
    "doc_to_target": "answer",
}


def files(items, pool=None):
    return {"id": None, "label": None, "items": str(items), "pool": pool and str(pool)}


def sums(bench, answer=lambda n: f"It is {n} + 1.\n#### {n + 1}"):
    for name, numbers in (("pool", range(100, 112)), ("items", range(8))):
        rows = [{"question": f"What follows {n}?", "answer": answer(n)} for n in numbers]
        write_lines(bench.folder / f"{name}.jsonl", rows)
    return files("items.jsonl", "pool.jsonl")


def own_task(bench, extra="", **changes):
    (bench.folder / "task.yaml").write_text(yaml.safe_dump(SUMS | changes) + extra)
    return BARE | {"task": "task.yaml", "data": None, "items": None}


def by_lm_eval(path, rows, replies, pool=None, shots=0):
    """For each row, what lm-eval logs for each filter when its model writes `replies`."""
    import datasets
    from lm_eval.api.model import LM
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.evaluator import evaluate
    from lm_eval.models.utils import postprocess_generated_text
    from lm_eval.tasks._yaml_loader import load_yaml

    class Replayed(LM):
        loglikelihood = loglikelihood_rolling = None

        def generate_until(self, requests):
            return [
                postprocess_generated_text(replies[x.doc_id], x.args[1]["until"], "</think>")
                if "</think>" in replies[x.doc_id]
                else postprocess_generated_text(replies[x.doc_id], x.args[1]["until"], None)
                for x in requests
            ]

    splits = {"test": rows, "train": pool or rows}
    config = load_yaml(path) | {
        "custom_dataset": lambda **_: {k: datasets.Dataset.from_list(x) for k, x in splits.items()},
        "num_fewshot": shots,
    }
    config["fewshot_config"] = (config.get("fewshot_config") or {}) | {"sampler": "first_n"}
    found = evaluate(
        Replayed(), {"tasks": {"it": ConfigurableTask(config=config)}}, bootstrap_iters=0
    )
    (samples,) = found["samples"].values()
    return {(each["filter"], each["doc_id"]): each for each in samples}


def replay(endpoint, rows, key, replies):
    by_question = {row[key]: reply for row, reply in zip(rows, replies, strict=True)}

    def answer(messages):
        text = messages[-1]["content"]
        return by_question[max(by_question, key=lambda question: text.rfind(question))]

    endpoint.answer = answer


def marks_of(out):
    return {each["item"]: each["answers"][0] for each in read_lines(out / "records.jsonl")}


GSM8K_REPLIES = [
    "{worked}",
    "So it is {n}.\n#### {n}.",
    "#### {n}\n\nQuestion: And one more?\nAnswer: #### 7777",
    "<think>Question: is it #### 7777?</think>\n#### {n:,}",
    "#### {wrong}",
    "#### {n}.0",
    "#### {wrong}\nNo, sorry.\n#### {n}",
    "#### -{n}",
]


@pytest.mark.parametrize("name", [None, "flexible-extract"])
def test_gsm8k_is_marked_as_lm_eval_marks_it(bench, endpoint, public_data, name):
    rows = read_lines(public_data / "gsm8k" / "test.jsonl")[:64]
    numbers = [int(row["answer"].split("####")[1].replace(",", "")) for row in rows]
    forms = GSM8K_REPLIES * 7 + ["It is ${n}.", "#### ${n}", "No idea.", *GSM8K_REPLIES[:5]]
    replies = [
        form.format(worked=row["answer"], n=n, wrong=n + 1)
        for form, row, n in zip(forms, rows, numbers, strict=True)
    ]
    replay(endpoint, rows, "question", replies)
    data = files(write_lines(bench.folder / "test.jsonl", rows), public_data / "gsm8k/train.jsonl")
    study = BARE | {"task": "gsm8k", "model": HOSTED, "data": data, "items": None}
    out = bench.run(**study | {"examples": {"sets": 1, "shots": None}}, generation={"filter": name})
    theirs, ours = by_lm_eval(shipped_index().find("gsm8k"), rows, replies), marks_of(out)
    name = name or "strict-match"
    assert {n: bool(x["correct"]) for n, x in ours.items()} == {
        n: bool(theirs[name, n]["exact_match"]) for n in range(64)
    }
    read = [each["correct"] for each in ours.values() if not each["failure"]]
    assert read.count(True) >= 20 and read.count(False) >= 20
    invalid = {n for n in ours if theirs[name, n]["filtered_resps"] == ["[invalid]"]}
    assert {n for n in ours if ours[n]["failure"] == "unparseable"} == invalid
    assert len(endpoint.requests) == 2 * 64
    study = read_json(out / "plan.json")["study"]
    assert (study["generation"]["filter"], study["generation"]["max_tokens"]) == (name, 256)
    assert study["examples"]["shots"] == [5]


def test_bbh_keeps_its_own_worked_examples(bench, endpoint, public_data):
    source, task = public_data / "bbh/date_understanding.json", "bbh_cot_fewshot_date_understanding"
    published = json.loads(source.read_text())
    rows, source = published["examples"][:12], bench.folder / "published.json"
    source.write_text(json.dumps(published | {"examples": rows}))
    forms = ["So the answer is {}.", "the answer is (A).\n\nthe answer is {}.", "the answer is {}"]
    replies = [forms[n % 3].format(row["target"]) for n, row in enumerate(rows)]
    replay(endpoint, rows, "input", replies)
    study = BARE | {"task": task, "data": files(source), "items": None}
    ours = marks_of(out := bench.run(**study, model=HOSTED))
    theirs = by_lm_eval(shipped_index().find(task), rows, replies, shots=3)
    assert all(
        bool(x["correct"]) == theirs["get-answer", n]["exact_match"] for n, x in ours.items()
    )
    assert {each["correct"] for each in ours.values()} == {True, False}
    assert read_json(out / "plan.json")["conditions"][0]["examples"] == [0, 1, 2]

    study |= {"items": {"count": 1}, "generation": {"max_tokens": 2}}
    roomy = tiny_model(**SMALL | {"max_position_embeddings": 2048})
    local = {"id": str(save_model(bench.folder / "model", roomy))}
    planned = load_study(bench.study(**study, model=local))
    (item,) = planned.items
    assert planned.prompt(item, "A_forward") == theirs["get-answer", item]["arguments"][0][0]


def test_a_filter_that_is_the_tasks_own_code_sees_the_row(bench, endpoint, public_data):
    task = "bbh_cot_zeroshot_date_understanding"
    rows = json.loads((public_data / "bbh/date_understanding.json").read_text())["examples"][:8]
    # Its filter looks up an option's text among those that the row lists.
    replies = [f"It is {row['input'].split('(B) ')[1][:10]}" for row in rows]
    replay(endpoint, rows, "input", replies)
    data = files(write_lines(bench.folder / "a.jsonl", rows))
    ours = marks_of(bench.run(**BARE, task=task, model=HOSTED, data=data, items=None))
    theirs = by_lm_eval(shipped_index().find(task), rows, replies)
    assert all(
        x["correct"] == theirs["flexible-extract", n]["exact_match"] for n, x in ours.items()
    )
    assert {each["correct"] for each in ours.values()} == {True, False}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"metric_list": [{"metric": "exact_match", "ignore_case": True}]},
        {"metric_list": [{"metric": "exact_match", "ignore_punctuation": True}]},
        {"metric_list": [{"metric": "exact_match", "ignore_numbers": True}]},
        {"metric_list": [{"metric": "exact_match", "regexes_to_ignore": ["^ ", "!$"]}]},
        {"filter_list": [{"name": "a", "filter": [{"function": "remove_whitespace"}]}]},
        {"generation_kwargs": {"until": ["!", "9"]}},
        {"doc_to_target": "{{[answer, answer | upper]}}"},
        {"doc_to_choice": "{{['other', answer]}}", "doc_to_target": 1},
    ],
    ids=str,
)
def test_options_of_a_task(bench, endpoint, changes):
    sums(bench, lambda n: f"no {n}")
    rows = read_lines(bench.folder / "items.jsonl")
    replies = ["no 0", "NO 1", "no 2!", "no 39", " no 4", "no 5\n\nmore", "no 6\nmore", "no, 7"]
    replay(endpoint, rows, "question", replies)
    ours = marks_of(bench.run(trust=TRUST, **own_task(bench, **changes), model=HOSTED))
    theirs = by_lm_eval(bench.folder / "task.yaml", rows, replies)
    assert {n: x["correct"] for n, x in ours.items()} == {
        n: bool(each["exact_match"]) for (_, n), each in theirs.items()
    }


@pytest.mark.parametrize("changes", [{}, {"description": "Count.\n", "gen_prefix": "Well,"}])
def test_a_local_model_gets_lm_evals_prompt_and_stops_at_until(bench, changes):
    sums(bench)
    study = own_task(bench, **changes, generation_kwargs={"until": ["e"], "max_gen_toks": 40})
    out = bench.run(trust=TRUST, **study | {"examples": {"sets": 1, "select": "first"}})
    rows, pool = (read_lines(bench.folder / f"{name}.jsonl") for name in ("items", "pool"))
    theirs = by_lm_eval(bench.folder / "task.yaml", rows, [""] * 8, pool, shots=3)
    prompts = prompts_of(out)
    assert all(text == theirs["none", n]["arguments"][0][0] for (_, n), text in prompts.items())
    saved = read_lines(Path(f"{out}-private") / "replies.jsonl")
    assert saved and all("e" not in x["text"] and not x["failure"] for x in saved)


def test_the_audit_marks_again(bench, endpoint):
    endpoint.answer = lambda _: "#### 3"
    out = bench.run(**BARE, task="gsm8k", model=HOSTED, data=sums(bench), items=None)
    records = read_lines(out / "records.jsonl")
    assert {each["item"] for each in records if each["answers"][0]["correct"]} == {2}
    records[0]["answers"][0]["correct"] ^= True
    write_lines(out / "records.jsonl", records)
    reseal(out)
    assert "answers[0]" in shotorder("audit", "--out", out, code=1).stdout


VOTE = [{"name": "maj", "filter": [{"function": "majority_vote"}, {"function": "take_first"}]}]


@pytest.mark.parametrize(
    ("task", "study", "cause"),
    [
        ({"metric_list": [{"metric": "bleu"}]}, {}, "scored by bleu"),
        ({"metric_list": [{"metric": "exact_match", "aggregation": "median"}]}, {}, "the mean"),
        ({"metric_list": [{"metric": "exact_match", "ignore_all": True}]}, {}, "ignore_all"),
        ({"filter_list": VOTE, "repeats": 8}, {}, "takes a vote"),
        ({"generation_kwargs": {"num_beams": 4}}, {}, "num_beams"),
        ({"generation_kwargs": {"temperature": 0.7, "top_p": 0.9}}, {}, "top_p"),
        ({"gen_prefix": "So"}, {"model": HOSTED}, "gen_prefix"),
        ({}, {"generation": {"filter": "strict"}}, "no filter 'strict'"),
        ({}, {"generation": {"extract": "last-line"}}, "remove extract"),
        ({}, {"generation": {"repairs": 1}}, "reads each reply once"),
        ({}, {"scoring": {"verify": "all"}}, "remove verify"),
        ({"output_type": "multiple_choice"}, {"model": HOSTED}, "scored by likelihoods"),
    ],
)
def test_what_cannot_be_marked_as_lm_eval_does_is_refused(bench, task, study, cause):
    sums(bench)
    assert cause in bench.refusal(*TRUST, **own_task(bench, **task) | study)


def test_shipped_votes_and_own_filter_code_are_refused(bench):
    study = BARE | {"task": "gsm8k_cot_self_consistency", "data": sums(bench)}
    assert "takes a vote" in bench.refusal(**study, generation={"filter": "maj@8"})
    study = own_task(bench, "filter_list: [{name: a, filter: [{function: !function a.B}]}]\n")
    assert "--allow-task-code" in bench.refusal(**study)
    assert "lm-eval `task`" in bench.refusal(generation={"filter": "a"}, scoring=None)
