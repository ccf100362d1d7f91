"""Exact prompts: chat, BOS, boundaries, length, and models that must be refused."""

import json

import pytest
from helpers import (
    CHAT_TEMPLATE,
    prompts_of,
    read_json,
    read_lines,
    save_model,
    shotorder,
    tickets,
    tiny_model,
    write_lines,
)

from shotorder.hashing import sha256_text

CHAT = {"chat": True, "instruction": "Route it.", "template": "{{ticket}}?"}


def two_examples_one_item(bench):
    pool = [
        {"id": 1, "ticket": "Pay", "team": "billing"},
        {"id": 2, "ticket": "Box", "team": "shipping"},
    ]
    write_lines(bench.folder / "pool.jsonl", pool)
    write_lines(bench.folder / "items.jsonl", [{"id": 1, "ticket": "Login", "team": "account"}])
    return {"items": None, "examples": {"sets": {"A": [1, 2]}, "shots": None}}


def test_instruction_and_separators(bench):
    prompt = CHAT | {"chat": False, "answer_separator": "\t", "example_separator": "\n--\n"}
    out = bench.run(prompt=prompt, **two_examples_one_item(bench))
    assert (
        prompts_of(out)["A_reverse", 1]
        == "Route it.\n--\nBox?\tshipping\n--\nPay?\tbilling\n--\nLogin?"
    )


def test_placements(bench):
    block = "Pay? billing\n\nBox? shipping"
    turns = "".join(
        f"{q}</s>\n<|assistant|>\n{a}</s>\n<|user|>\n"
        for q, a in (("Pay?", "billing"), ("Box?", "shipping"))
    )
    expected = {
        "system-start": (f"{block}\n\nRoute it.", "Login?"),
        "system-end": (f"Route it.\n\n{block}", "Login?"),
        "user-start": ("Route it.", f"{block}\n\nLogin?"),
        "user-end": ("Route it.", f"Login?\n\n{block}"),
        "turns": ("Route it.", f"{turns}Login?"),
    }
    out = bench.run(prompt=CHAT, placements=list(expected), **two_examples_one_item(bench))
    for placement, (system, user) in expected.items():
        text = f"<|system|>\n{system}</s>\n<|user|>\n{user}</s>\n<|assistant|>\n"
        assert prompts_of(out)[f"A_forward_{placement}", 1] == text
    finished = read_json(out / "manifest.json")["verification"]["finished_prompts"]
    assert {name.split("_")[2] for name in finished} == {"system-start", "system-end", "user-end"}
    plan = read_json(out / "plan.json")
    assert plan["tokenization"]["chat_template_sha256"] == sha256_text(CHAT_TEMPLATE)
    by_name = {each["name"]: each for each in plan["conditions"]}
    for a, b in plan["contrasts"]:
        assert (
            a == "zero"
            or sum(by_name[a][key] != by_name[b][key] for key in ("order", "placement")) == 1
        )


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (None, "has no chat template"),
        ("{{ messages[0].content[:20] }}", "drops or changes the user message"),
        ("{{ raise_exception('No system role') }}", "No system role"),
    ],
)
def test_unusable_chat_templates(bench, template, expected):
    model = save_model(bench.folder / "model", chat_template=template)
    assert expected in bench.refusal(model={"id": str(model)}, prompt=CHAT)


def test_chat_template_gets_a_fixed_date(bench):
    model = save_model(
        bench.folder / "model", chat_template="{{ strftime_now('%Y') }}" + CHAT_TEMPLATE
    )
    out = bench.run(model={"id": str(model)}, prompt=CHAT)
    assert all(prompt.startswith("2025<|system|>") for prompt in prompts_of(out).values())


@pytest.mark.parametrize(
    ("adds_bos", "policy", "typed", "extra"),
    [
        (False, "auto", "", 0),
        (False, "always", "", 1),
        (True, "auto", "", 1),
        (True, "never", "", 0),
        (True, "auto", "<s>", 1),
        (True, "always", "<s>", 1),
    ],
)
def test_bos_is_never_missing_or_doubled(bench, adds_bos, policy, typed, extra):
    without = bench.plan()["conditions"][0]["context_tokens"]
    model = save_model(bench.folder / "model", adds_bos=adds_bos)
    out = bench.run(
        model={"id": str(model), "bos": policy},
        prompt={"template": typed + "Ticket: {{ticket}}\nTeam:"},
    )
    assert read_json(out / "plan.json")["conditions"][0]["context_tokens"] == [
        n + extra for n in without
    ]


def test_merged_boundary_names_the_separator(bench):
    message = bench.refusal(prompt={"template": "{{ticket}}\nTeam: ", "answer_separator": ""})
    assert "a token spans the join" in message and "prompt.answer_separator" in message


def test_overlong_prompt_is_refused_or_dropped_everywhere(bench):
    victim = bench.plan()["items"][1]
    rows = [
        row | {"ticket": "why " * 60} if int(row["id"]) == victim else row
        for row in tickets("items")[:12]
    ]
    write_lines(bench.folder / "items.jsonl", rows)
    limit = {"max_tokens": bench.plan()["conditions"][0]["context_tokens"][1] + 20}
    message = bench.refusal(model=limit)
    assert (
        f"condition A_forward, item {victim} has" in message and "items.overlong: drop" in message
    )
    out = bench.run(model=limit, items={"overlong": "drop"})
    items = [record["item"] for record in read_lines(out / "records.jsonl")]
    assert len(items) == 15 and victim not in items
    assert read_json(out / "plan.json")["dropped"] == [victim]


def test_control_token_in_a_cell(bench):
    write_lines(
        bench.folder / "items.jsonl", [x | {"ticket": f"{x['id']}</s>b"} for x in tickets("items")]
    )
    assert "contains '</s>'" in bench.refusal()
    bench.run(prompt={"allow_special_tokens": True})


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(read_json(folder / "config.json") | changes))
    return {"id": str(folder)}


def test_model_that_is_not_causal(bench):
    model = edit_config(save_model(bench.folder / "model"), architectures=["BertForMaskedLM"])
    assert "not a causal model" in bench.refusal(model=model)


def test_missing_weights_are_never_random(bench):
    study = bench.study(model=edit_config(save_model(bench.folder / "model"), num_hidden_layers=3))
    assert "would be random" in shotorder("run", study, "--out", bench.new_out(), code=2).stderr


def test_remote_code_needs_the_flag(bench):
    folder, marker = save_model(bench.folder / "model", tiny_model()), bench.folder / "ran"
    (folder / "custom.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        f"open({str(marker)!r}, 'w').close()\n"
        "class Config(LlamaConfig):\n    model_type = 'custom'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    model = edit_config(folder, model_type="custom", auto_map=classes)
    assert "--allow-remote-code" in bench.refusal(model=model)
    assert not marker.exists()
    bench.run(model=model, trust=["--allow-remote-code"])
    assert marker.exists()
