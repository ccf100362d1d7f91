"""Chat templates as real models have them: spaces, thinking, no system role, and stop tokens."""

import json
from pathlib import Path

import pytest
import torch
from helpers import (
    CHAT_TEMPLATE,
    TEAMS,
    prompts_of,
    read_json,
    read_lines,
    save_model,
    shotorder,
    tiny_model,
    tiny_tokenizer,
)

INST = (
    "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content | trim }}</s>"
    "{% else %}{{ raise_exception('Only user and assistant roles are supported') }}"
    "{% endif %}{% endfor %}"
)
OPEN_SPACE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
THINKS = CHAT_TEMPLATE + (
    "{% if add_generation_prompt %}<think>\n"
    "{% if enable_thinking is false %}</think>\n{% endif %}{% endif %}"
)
EMPTY_THOUGHT = CHAT_TEMPLATE.replace(
    "{{ m.content }}",
    "{% if loop.last and m.role == 'assistant' %}<think></think>{% endif %}{{ m.content }}",
)
DROPS_SYSTEM = CHAT_TEMPLATE.replace("in messages", "in messages if m.role != 'system'")


def with_template(bench, template):
    return {"id": str(save_model(bench.folder / "chat", chat_template=template))}


def scored(out):
    line = read_lines(Path(f"{out}-private") / "prompts.jsonl")[0]
    return line["contexts"][0], line["continuations"]


@pytest.mark.parametrize(
    ("template", "end", "lead"),
    [
        (INST, "[/INST]", " "),
        (OPEN_SPACE, "assistant:", " "),
        (EMPTY_THOUGHT, "<|assistant|>\n", "<think></think>"),
        (CHAT_TEMPLATE, "<|assistant|>\n", ""),
    ],
)
def test_an_answer_is_scored_as_the_template_writes_it(bench, template, end, lead):
    out = bench.run(model=with_template(bench, template), prompt={"chat": True}, placements="turns")
    context, continuations = scored(out)
    assert context.endswith(end) and continuations == [lead + team for team in TEAMS]
    verification = read_json(out / "manifest.json")["verification"]
    assert verification["records"] == 20 and bool(verification["finished_prompts"]) == bool(lead)


@pytest.mark.parametrize(("template", "end"), [(INST, "[/INST]"), (EMPTY_THOUGHT, "|>\n")])
def test_without_adapting_an_answer_follows_the_generation_prompt(bench, template, end):
    prompt = {"chat": True, "adapt_to_template": False}
    out = bench.run(model=with_template(bench, template), prompt=prompt, placements="turns")
    context, continuations = scored(out)
    assert context.endswith(end) and continuations == TEAMS
    shotorder("export", out, "--out", exported := bench.new_out())
    assert read_json(exported / "prompt.json")["continuations"] == TEAMS


def test_choices_are_never_scored_inside_a_thinking_block(bench):
    model = with_template(bench, THINKS)
    assert "chat_options" in bench.refusal(model=model, prompt={"chat": True})
    mistyped = {"chat": True, "chat_options": {"enable_thinkng": False}}
    assert "enable_thinkng" in bench.refusal(model=model, prompt=mistyped)
    out = bench.run(model=model, prompt={"chat": True, "chat_options": {"enable_thinking": False}})
    assert scored(out)[0].endswith("<think>\n</think>\n")
    assert read_json(out / "manifest.json")["verification"]["finished_prompts"] == []


@pytest.mark.parametrize("template", [INST, DROPS_SYSTEM])
def test_with_no_system_role_the_rubric_opens_the_users_message(judge, template):
    model = with_template(judge, template)
    out = judge.run(model=model, prompt={"chat": True}, placements=["turns", "user-start"])
    for prompt in prompts_of(out).values():
        assert prompt.count("Criterion (helpfulness)") == 1
        assert "1, 2, 3, 4, 5\n\nReply: " in prompt
    message = judge.refusal(model=model, prompt={"chat": True}, placements="system-end")
    assert "no system role" in message


def scripted(folder, script, template=CHAT_TEMPLATE, ends=()):
    """A model that answers any prompt with `script`, whose tokens must all differ."""
    tokenizer = tiny_tokenizer(chat_template=template)
    tokenizer.add_tokens(["<end>", "<think>", "</think>"], special_tokens=True)
    tokenizer.add_tokens(["<turn>", "done"])
    tokens = tokenizer.encode(script, add_special_tokens=False)
    assert len(set(tokens)) == len(tokens)
    model = tiny_model()
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.fill_(parameter.dim() == 1)
        # With no attention, each token alone decides the next.
        model.model.embed_tokens.weight[:, 0] = 1
        for step, token in enumerate(tokens):
            model.lm_head.weight[token, step] = 10
            model.model.embed_tokens.weight[token] = torch.eye(32)[step + 1]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    eos = tokenizer.convert_tokens_to_ids(["</s>", *ends])
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": eos}))
    return {"id": str(folder)}


@pytest.mark.parametrize(
    ("script", "template", "text", "failure"),
    [
        ("4<turn>done", CHAT_TEMPLATE, "4", None),
        ("<s>4</s>", CHAT_TEMPLATE, "4", None),
        ("4<end>done", CHAT_TEMPLATE.replace("</s>", "<end>"), "4", None),
        ("<think>1</think>4</s>", CHAT_TEMPLATE, "<think>1</think>4", None),
        ("1</think>4</s>", THINKS, "1</think>4", None),
        ("1</s>", THINKS, "1", "cut-off"),
    ],
)
def test_a_reply_stops_as_transformers_stops_it(judge, script, template, text, failure):
    out = judge.run(
        model=scripted(judge.folder / "scripted", script, template, ends=["<turn>"]),
        prompt={"chat": True},
        generation={"max_tokens": 8, "repairs": 0},
        items={"count": 1},
        examples={"sets": 1},
        orders="forward",
    )
    assert {x["text"] for x in read_lines(Path(f"{out}-private") / "replies.jsonl")} == {text}
    for record in read_lines(out / "records.jsonl"):
        (answer,) = record["answers"]
        assert (answer["score"], answer["failure"]) == (None if failure else 4, failure)


def test_without_a_chat_template_reasoning_may_run_over_several_lines(judge):
    out = judge.run(
        model=scripted(judge.folder / "scripted", "1\n4</s>"),
        prompt={"reply": "It helps.\n{{answer}}"},
        generation={"max_tokens": 8, "extract": "last-line"},
        items={"count": 1},
    )
    assert {each["answers"][0]["score"] for each in read_lines(out / "records.jsonl")} == {4}
