"""`shotorder export`, and the prompt in use."""

import json
import os
import shlex
import subprocess
import sys

import pandas as pd
import pytest
import transformers
from helpers import (
    HELPFUL,
    HOSTED,
    POLITE,
    TEAMS,
    prompts_of,
    read_json,
    read_lines,
    replies,
    save_model,
    shotorder,
    tickets,
    write_lines,
)
from test_generation_tasks import own_task, sums
from test_task_groups import TRUST, own_group
from test_vary import quiz

from shotorder import InputError, load_prompt

ROWS = {int(row["id"]) if row["id"].isdigit() else row["id"]: row for row in tickets("items")}
NO_SYSTEM = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    "<|{{ m.role }}|> {{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|> {% endif %}"
)
OWN = [
    {"role": "system", "content": "Route {{id}}."},
    "examples",
    {"role": "user", "content": "{{item}}"},
]


def exported(run, *flags):
    out = run.with_name(f"{run.name}-export-{len(list(run.parent.iterdir()))}")
    return out, shotorder("export", run, "--out", out, *flags).stdout


def lm_eval_samples(said, folder):
    """Run the command that `export` printed, offline and with its caches in `folder`."""
    command = shlex.split(said.rpartition("lm-eval: ")[2])
    logged = ["--log_samples", "--output_path", folder / "samples"]
    caches = {name: str(folder / "cache") for name in ("HF_HUB_CACHE", "HF_DATASETS_CACHE")}
    environment = os.environ | caches | {"HF_HUB_OFFLINE": "1"}
    arguments = [sys.executable, "-m", *command, *logged]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return read_lines(next((folder / "samples").rglob("samples_exported_*")))


def as_text(prompt, model):
    if isinstance(prompt, str):
        return prompt
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return tokenizer.apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)


@pytest.mark.parametrize(
    ("changes", "has_places"),
    [
        ({"prompt": {"instruction": "Braces {{stay}} {% here %}."}}, True),
        ({"prompt": {"chat": True, "instruction": "Route."}, "placements": ["user-end"]}, True),
        ({"prompt": {"messages": OWN, "reply": "{{answer}}, as in {{id}}"}}, True),
        ({"vary": {"choices": {"letters": ["a", "b", "c"]}}}, True),
        ({"prompt": {"instruction": "Not this {{item}}."}}, False),
    ],
)
def test_render_and_predict_give_the_runs_prompts_and_answers(bench, changes, has_places):
    run = bench.run("--verify", "none", **changes)
    name = read_json(run / "plan.json")["conditions"][-1]["name"]
    out, _ = exported(run, "--choose", name)
    prompt, document, texts = load_prompt(out), read_json(out / "prompt.json"), prompts_of(run)
    records = [each for each in read_lines(run / "records.jsonl") if each["condition"] == name]
    assert len(records) == 4
    for record in records:
        row = {key: value for key, value in ROWS[record["item"]].items() if key != "team"}
        assert as_text(prompt.render(row), bench.model) == texts[name, record["item"]]
        assert prompt.predict(record["scores"]) == TEAMS[record["prediction"]]
    assert ("{{item}}" in str(document["text"] or document["messages"])) == has_places
    assert document["source"]["plan_sha256"] == read_json(run / "manifest.json")["plan_sha256"]


@pytest.mark.parametrize("normalize", ["characters", "tokens"])
@pytest.mark.parametrize("choices", [TEAMS, "options"])
def test_predict_divides_as_the_run_did(bench, normalize, choices):
    for name in ("items", "pool"):
        rows = [x | {"options": [*TEAMS, "x" * (1 + n % 9)]} for n, x in enumerate(tickets(name))]
        write_lines(bench.folder / f"{name}.jsonl", rows)
    scoring = {"normalize": normalize, "verify": "none"}
    run = bench.run(scoring=scoring, prompt={"choices": choices})
    prompt = load_prompt(exported(run, "--choose", "A_forward")[0])
    record = read_lines(run / "records.jsonl")[0]
    rows = read_lines(bench.folder / "items.jsonl")
    [row] = [each for each in rows if each["id"] == str(record["item"])]
    answers, given = (TEAMS, {}) if choices == TEAMS else (row["options"], {"row": row})
    if (normalize, choices) == ("tokens", "options"):
        with pytest.raises(InputError, match="pass `tokens`"):
            prompt.predict([-1] * 4, row)
        given["tokens"] = list(map(len, record["logprobs"]))
    divisors = [sum(a) / b for a, b in zip(record["logprobs"], record["scores"], strict=True)]
    for best, answer in enumerate(answers):
        # It leads by so little that any other divisor would show.
        sums = [-divisor + 0.001 * (n == best) for n, divisor in enumerate(divisors)]
        assert prompt.predict(sums, **given) == answer


def test_scores_with_keys_are_read_by_what_the_model_says(bench):
    run = bench.run("--verify", "none", vary={"choices": {"moved": TEAMS[::-1]}})
    out, said = exported(run, "--choose", read_json(run / "plan.json")["conditions"][-1]["name"])
    prompt, scores = load_prompt(out), dict(zip(TEAMS, [-1, -2, -3], strict=True))
    assert "label words of its own" in said
    assert prompt.predict(scores) == prompt.predict(pd.Series(scores)) == TEAMS[-1]
    for unclear in ({-1, -2, -3}, b"abc", None, {1: -1, "a": -2}):
        with pytest.raises(InputError, match="`scores`"):
            prompt.predict(unclear)


def test_a_row_without_its_bare_question_is_refused(bench):
    run = bench.run("--verify", "none", prompt={"bare_question": "ticket"})
    prompt = load_prompt(exported(run, "--choose", "zero")[0])
    assert prompt.render({"ticket": "Hi"}) == "Hi"
    for row in ({"Ticket": "Hi"}, {"ticket": None}):
        with pytest.raises(InputError, match="lacks 'ticket'"):
            prompt.render(row)


def test_a_template_with_no_system_role_gets_the_messages_that_were_scored(bench):
    model = save_model(bench.folder / "model", chat_template=NO_SYSTEM)
    run = bench.run(model={"id": str(model)}, prompt={"chat": True, "instruction": "Route."})
    prompt = load_prompt(exported(run, "--choose", "A_reverse")[0])
    item = read_json(run / "plan.json")["items"][0]
    assert as_text(prompt.render(ROWS[item]), model) == prompts_of(run)["A_reverse", item] + " "
    assert prompt.continuations(ROWS[item]) == [f" {team}" for team in TEAMS]


def test_a_hosted_judge_gets_a_prompt_for_each_criterion_as_it_was_sent(judge, endpoint):
    endpoint.answer = lambda messages: "MET" if "polite" in messages[0]["content"] else "3"
    run = judge.run(model=HOSTED, judge={"criteria": [HELPFUL, POLITE]})
    out, said = exported(run, "--choose", "B_reverse")
    sent, items = (
        [each["messages"] for each in endpoint.requests],
        read_json(run / "plan.json")["items"],
    )
    for folder in ("1-helpfulness", "2-polite"):
        rows = [row for row in replies() if row["id"] in map(str, items)]
        assert len(rows) == 3 and all(load_prompt(out / folder).render(x) in sent for x in rows)
    assert "no task" in said and not list(out.rglob("task.yaml"))
    with pytest.raises(InputError, match="name one of its folders: 1-helpfulness, 2-polite"):
        load_prompt(out)


def test_reordered_options_are_mapped_back_to_the_datas_answers(bench):
    study = quiz(bench)
    run = bench.run("--verify", "none", **study, vary={"option_order": "reverse"})
    out, said = exported(run, "--choose", "A_forward_reversed")
    prompt, rows = load_prompt(out), read_lines(bench.folder / study["data"]["items"])
    records = [
        x for x in read_lines(run / "records.jsonl") if x["condition"] == "A_forward_reversed"
    ]
    assert "reorders the options" in said and records
    for record in records:
        row = rows[record["item"]]
        marks = [each.strip() for each in prompt.continuations(row)]
        assert marks == sorted(marks, reverse=True)
        by_mark = dict(sorted(zip(marks, record["scores"], strict=True)))
        assert prompt.predict(by_mark, row) == row["options"][record["prediction"]]
        assert prompt.predict("a", row) == row["options"][-1]


def test_a_judges_reordered_options_keep_their_names_and_values(judge, endpoint):
    options = [{"label": "low", "value": 0}, {"label": "high", "value": 1}]
    rows = [row | {"use": "high" if row["polite"] else "low"} for row in replies()]
    write_lines(judge.folder / "replies.jsonl", rows)
    endpoint.answer = lambda messages: "1"
    criterion = {"name": "use", "requirement": "It helps.", "options": options}
    run = judge.run(
        model=HOSTED,
        judge={"criteria": [criterion | {"not_applicable": False}]},
        examples={"sets": 1, "shots": 2},
        vary={"option_order": "reverse"},
    )
    out, _ = exported(run, "--choose", "A_forward_reversed")
    document = read_json(out / "prompt.json")
    assert (document["answers"], document["values"]) == (["low", "high"], [0, 1])
    assert document["continuations"] == ["2", "1"] and load_prompt(out).predict(" 1") == "high"


def test_a_groups_rows_get_the_examples_of_their_own_task(bench):
    run = bench.run("--verify", "none", trust=TRUST, **own_group(bench))
    out, _ = exported(run, "--choose", "A_reverse", *TRUST)
    texts = {text for (name, _), text in prompts_of(run).items() if name == "A_reverse"}
    [row, *_] = read_lines(bench.folder / "test" / "virology.jsonl")
    prompt = load_prompt(out, allow_task_code=True)
    assert prompt.render(row | {"shotorder_task": "virology"}) in texts
    with pytest.raises(InputError, match="shotorder_task"):
        prompt.render(row)


def test_a_tasks_row_needs_no_label(bench):
    run = bench.run("--verify", "none", trust=TRUST, **own_group(bench))
    prompt = load_prompt(exported(run, "--choose", "A_reverse", *TRUST)[0], allow_task_code=True)
    row = read_lines(bench.folder / "test" / "virology.jsonl")[0] | {"shotorder_task": "virology"}
    unlabelled = {key: value for key, value in row.items() if key != "answer"}
    for new in (unlabelled, row | {"answer": None}, row | {"answer": -1}):
        assert prompt.render(new) == prompt.render(row)
        assert prompt.continuations(new) == [" A", " B", " C", " D"]
        assert prompt.predict([-3, -2, -1, -4], new) == "C"
    with pytest.raises(InputError, match="question"):
        prompt.render({"shotorder_task": "virology", "choices": row["choices"]})


def test_a_generation_tasks_row_needs_no_label(bench, endpoint):
    sums(bench, answer=str)
    endpoint.answer = lambda _: "1"
    run = bench.run(trust=TRUST, **own_task(bench, num_fewshot=2), model=HOSTED)
    prompt = load_prompt(exported(run, *TRUST)[0], allow_task_code=True)
    row = {"question": "What follows 3?"}
    assert prompt.render(row) in [request["messages"] for request in endpoint.requests]
    assert prompt.continuations(row) == []


def test_rows_that_carry_their_examples_have_them_ordered(bench):
    own = [{"question": f"Own {n}?", "answer": "yes"} for n in range(3)]
    rows = [{"id": n, "question": f"Is {n}?", "examples": own, "label": "no"} for n in range(2)]
    rows.append({"id": 2, "question": "Is it alone?", "label": "no"})
    write_lines(bench.folder / "own.jsonl", rows)
    run = bench.run(
        data={"pool": None, "items": "own.jsonl", "label": "label"},
        prompt={"template": None, "choices": ["no", "yes"]},
        items={"count": 3, "reserve": 0},
        examples={"sets": None, "shots": None, "per_item": {"source": "item"}},
    )
    prompt = load_prompt(exported(run, "--choose", "A_reverse")[0])
    assert prompt.render(rows[1]) == prompts_of(run)["A_reverse", 1]
    text = prompt.render({"question": "New?", "examples": own[:2]})
    assert text.index("Own 1?") < text.index("Own 0?") < text.index("New?")
    assert "Own" not in prompt.render({"question": "New?", "examples": []})
    with pytest.raises(InputError, match="needs its examples in 'examples'"):
        prompt.render({"question": "New?", "Examples": own})


@pytest.mark.slow
def test_lm_evals_own_command_gives_a_searchs_scores_and_the_prompt_needs_no_torch(bench):
    write_lines(bench.folder / "items.jsonl", tickets("items"))
    study = {"items": {"count": 30, "reserve": 10}, "orders": "all", "scoring": {"verify": "none"}}
    run = bench.search("--budget", "30%", "--calibration", "batch", **study)
    log = read_json(run / "search.json")
    out, said = exported(run, "--choose", log["choice"], "--calibration", "batch")
    samples = lm_eval_samples(said, bench.folder)
    records = read_lines(run / "records.jsonl") + read_lines(run / "confirm-1" / "records.jsonl")
    ours = {x["item"]: x["scores"] for x in records if x["condition"] == log["choice"]}
    assert len(samples) == len(ours) > 10
    prompt = load_prompt(out)
    for sample in samples:
        theirs = [float(score) for score, _ in sample["filtered_resps"]]
        assert theirs == pytest.approx(ours[sample["doc"]["id"]], abs=5e-4)
        shifted = [a + b for a, b in zip(theirs, log["offsets"], strict=True)]
        assert (
            prompt.predict(dict(zip(TEAMS, theirs, strict=True)))
            == TEAMS[shifted.index(max(shifted))]
        )
    program = (
        f"import shotorder, sys; shotorder.load_prompt({str(out)!r}).render({{'ticket': 'Hi'}}); "
        "sys.exit('torch' in sys.modules or 'transformers' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    for scores in ([0.2, 0.3, 0.5], [-1, -2], [-1, float("nan"), -2], {"billing": -1}):
        with pytest.raises(InputError):
            prompt.predict(scores)
    with pytest.raises(InputError, match="ticket"):
        prompt.render({"text": "Hi"})


def test_a_runs_default_is_its_best(bench):
    run = bench.run("--verify", "none")
    counts = read_json(run / "summary.json")["conditions"]
    assert "flatters" in exported(run)[1]
    out, _ = exported(run, "--calibration", "batch")
    document = read_json(out / "prompt.json")
    assert document["source"]["condition"] == max(counts, key=lambda x: counts[x]["correct"])
    assert len(document["offsets"]) == 3
    assert not {x["id"] for x in read_lines(out / "items.jsonl")} & set(
        read_json(run / "plan.json")["reserved"]
    )
    for flags, cause in (
        (["--out", run / "prompt"], "outside any run"),
        (["--out", out], "never overwritten"),
        (["--out", f"{out}2", "--choose", "B_revers"], "B_reverse"),
    ):
        assert cause in shotorder("export", run, *flags, code=2).stderr
    (out / "prompt.json").write_text(json.dumps(document | {"offsets": [1.0]}))
    with pytest.raises(InputError, match="offsets"):
        load_prompt(out)
