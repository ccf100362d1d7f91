"""lm-eval tasks as order studies. lm-eval builds each prompt too, so parity is the main check."""

import random

import pytest
import yaml
from helpers import TEAMS, prompts_of, read_json, read_lines, shotorder, tickets, write_lines

TRUST = ["--allow-task-code"]
TASK = {
    "task": "tickets",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"train": "../pool.jsonl", "test": "../items.jsonl"}},
    "training_split": "train",
    "test_split": "test",
    "output_type": "multiple_choice",
    "doc_to_text": "Ticket: {{ticket}}\nTeam:",
    "doc_to_target": "team",
    "doc_to_choice": TEAMS,
}


def own_task(bench, extra="", **changes):
    path = bench.folder / "tasks" / "task.yaml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump({k: v for k, v in (TASK | changes).items() if v}) + extra)
    return {"task": "tasks/task.yaml", "data": None, "prompt": None}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "description": "Tickets like {{id}}.\n",
            "target_delimiter": "\n",
            "fewshot_delimiter": "\n#\n",
        },
        {"doc_to_text": "{{ticket}}\nTeam: ", "target_delimiter": " "},
        {"gen_prefix": "It goes to"},
        {"training_split": None},
        {"fewshot_config": {"doc_to_text": "Solved: {{ticket}}", "samples": tickets("pool")[:20]}},
        {"doc_to_choice": "{{['ask about ' + id, team + ' desk']}}", "doc_to_target": 1},
    ],
    ids=["plain", "description", "trailing space", "prefix", "one split", "samples", "own choices"],
)
def test_task_yaml(bench, changes):
    out = bench.run(
        trust=TRUST,
        **own_task(bench, **changes),
        examples={"sets": 1, "shots": 2, "select": "random"},
    )
    verification = read_json(out / "manifest.json")["verification"]
    assert (verification["records"], verification["finished_prompts"]) == (12, [])


@pytest.mark.parametrize("prompt", [{"chat": True}, {"instruction": "Route it."}])
def test_task_with_chat_or_instruction(bench, prompt):
    study = own_task(bench, description="Tickets.\n")
    study["prompt"] = {"template": None, "choices": None} | prompt
    assert all(
        "Tickets.\n" in text for text in prompts_of(bench.run(trust=TRUST, **study)).values()
    )


def test_task_code_needs_the_flag_and_is_pinned(bench):
    study = own_task(bench, "process_docs: !function tools.shout\n")
    marker, module = bench.folder / "ran", bench.folder / "tasks" / "tools.py"
    module.write_text(
        f"open({str(marker)!r}, 'w').close()\n"
        "def shout(rows):\n    return rows.map(lambda row: {'ticket': row['ticket'] + '!'})\n"
    )
    assert "--allow-task-code" in bench.refusal(**study)
    assert not marker.exists()
    out = bench.run(trust=TRUST, **study)
    assert all("!\nTeam:" in text and "!!" not in text for text in prompts_of(out).values())
    marker.unlink()
    assert "--allow-task-code" in shotorder("audit", "--out", out, code=2).stderr
    module.write_text(module.read_text() + "\n")
    assert "tools.py has SHA-256" in shotorder("audit", "--out", out, *TRUST, code=1).stdout
    assert not marker.exists()


def arc_row(n, text):
    return {
        "question": text,
        "choices": {"text": TEAMS, "label": list("ABC")},
        "answerKey": "ABC"[n % 3],
    }


def winogrande_row(n, text):
    return {
        "sentence": f"{text} So _ was upset.",
        "option1": "Ann",
        "option2": "the shop",
        "answer": str(n % 2 + 1),
    }


def mmlu_row(n, text):
    return {"question": text, "choices": [*TEAMS, "none"], "answer": n % 4}


@pytest.mark.parametrize(
    ("task", "make_row"),
    [("arc_easy", arc_row), ("winogrande", winogrande_row), ("mmlu_anatomy", mmlu_row)],
)
def test_shipped_tasks_on_rows_of_their_shape(bench, task, make_row):
    for name in ("pool", "items"):
        rows = [make_row(n, row["ticket"]) for n, row in enumerate(tickets(name))]
        write_lines(bench.folder / f"{name}.jsonl", rows)
    out = bench.run(task=task, data={"id": None, "label": None}, prompt=None)
    assert read_json(out / "manifest.json")["verification"]["task"] == task
    assert all(record["harness_scores"] for record in read_lines(out / "records.jsonl"))


@pytest.mark.slow
def test_shipped_task_takes_its_data_from_the_hub(bench, reference_cache):
    revision = "bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c"
    data = {"pool": None, "items": None, "label": None, "id": "idx", "revision": revision}
    plan = bench.plan(
        "--cache", reference_cache, task="sst2", data=data, prompt=None, items={"seed": 88}
    )
    assert (plan["items"], plan["choices"]) == ([400, 615, 106, 650], ["negative", "positive"])


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("lambada_openai", "of type loglikelihood"),
        ("truthfulqa_mc2", "computes its own metric"),
        ("mmlu_anatomie", "mmlu_anatomy"),
    ],
)
def test_other_task_types(bench, task, expected):
    assert expected in bench.refusal(task=task, data=None, prompt=None)


def test_task_and_template_conflict(bench):
    assert "remove template, choices, label" in bench.refusal(task="sst2")


def test_harness_task_reads_gold_labels_for_itself(bench):
    for name in ("pool", "items"):
        rows = [{"sentence": row["ticket"], "label": n % 2} for n, row in enumerate(tickets(name))]
        write_lines(bench.folder / f"{name}.jsonl", rows)
    template = "{{sentence}}\nQuestion: Is this sentence positive or negative?\nAnswer:"
    study = bench.study(
        data={"id": None, "label": "{{1 - label}}"},
        prompt={"template": template, "choices": ["negative", "positive"]},
        scoring={"harness_task": "sst2"},
    )
    assert "another id or gold" in shotorder("run", study, "--out", bench.new_out(), code=1).stderr


def test_task_row_with_an_empty_choice_can_be_skipped(bench):
    for name in ("pool", "items"):
        rows = [mmlu_row(n, row["ticket"]) for n, row in enumerate(tickets(name))]
        rows[1]["choices"][2] = ""
        write_lines(bench.folder / f"{name}.jsonl", rows)
    study = own_task(bench, doc_to_text="question", doc_to_choice="choices", doc_to_target="answer")
    message = bench.refusal(*TRUST, **study)
    assert "items.jsonl, row 2" in message and "data.skip_unusable" in message
    study["data"] = dict.fromkeys(bench.base()["data"]) | {"skip_unusable": True}
    out = bench.run(trust=TRUST, **study)
    assert read_json(out / "plan.json")["skipped"] == {"items": 1, "pool": 1}


def gpqa_row(text):
    wrong = {f"Incorrect Answer {n}": team for n, team in enumerate(TEAMS, 1)}
    return {"Question": text, "Correct Answer": "none", **wrong}


def test_task_that_shuffles_gives_the_same_rows_to_every_command(bench):
    for name in ("pool", "items"):
        rows = [gpqa_row(row["ticket"]) for row in tickets(name)]
        write_lines(bench.folder / f"{name}.jsonl", rows)
    study = bench.study(
        task="gpqa_diamond_zeroshot",
        data={"id": None, "label": None},
        prompt=None,
        items={"count": 6},
        examples={"sets": 1, "shots": 2},
    )
    out = bench.new_out()
    commands = [
        ["run", study, "--out", out, "--plan-only"],
        ["run", study, "--out", out, "--resume"],
        ["confirm", out],
        ["audit", "--out", out, "--rescore", 4],
    ]
    for seed, command in enumerate(commands):
        random.seed(seed)  # As in a new process.
        shotorder(*command)
    assert len({record["gold"] for record in read_lines(out / "records.jsonl")}) > 1
