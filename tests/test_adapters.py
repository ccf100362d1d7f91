"""PEFT adapters: pinned, applied by every engine, and refused where they don't fit."""

import peft
import pytest
import torch
from helpers import SMALL, read_json, read_lines, shotorder, tiny_model, tiny_tokenizer
from transformers import AutoModelForCausalLM

LORA = {"target_modules": ["q_proj", "v_proj", "down_proj"], "init_lora_weights": False}
KINDS = {
    "lora": lambda: peft.LoraConfig(**LORA),
    "dora": lambda: peft.LoraConfig(**LORA, use_dora=True, modules_to_save=["lm_head"]),
    "ia3": lambda: peft.IA3Config(init_ia3_weights=False),
    "prefix": lambda: peft.PrefixTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM"),
}
ONE_SET = {"examples": {"sets": 1}}


def save_adapter(bench, kind="lora", name="tuned", **settings):
    peft.get_peft_model(tiny_model(**settings), KINDS[kind]()).save_pretrained(bench.folder / name)
    return bench.folder / name


def scores(out):
    return torch.tensor([each["scores"] for each in read_lines(out / "records.jsonl")])


@pytest.mark.parametrize("kind", ["lora", "dora", "ia3"])
@pytest.mark.slow
def test_an_adapter_scores_as_the_merged_model_does(bench, kind):
    folder, merged = save_adapter(bench, kind), bench.folder / "merged"
    base = AutoModelForCausalLM.from_pretrained(bench.model)
    peft.PeftModel.from_pretrained(base, folder).merge_and_unload().save_pretrained(merged)
    tiny_tokenizer().save_pretrained(merged)
    out = bench.run(model={"adapter": "tuned"}, **ONE_SET)
    assert read_json(out / "manifest.json")["engine"]["path"] == "tree"
    expected = scores(bench.run("--verify", "none", model={"id": str(merged)}, **ONE_SET))
    assert (scores(out) - expected).abs().max() < 1e-3
    assert (scores(bench.run("--verify", "none", **ONE_SET)) - expected).abs().max() > 0.05
    shotorder("audit", out, "--rescore", 2)


def test_an_adapter_is_pinned_and_makes_another_model(bench):
    folder, plain = save_adapter(bench), bench.run(**ONE_SET)
    out = bench.run("--reuse", plain, model={"adapter": "tuned"}, **ONE_SET)
    assert read_json(out / "reuse.json")["count"] == 0
    assert "+ tuned" in shotorder("report", plain, out, "--out", bench.folder / "both").stdout
    tiny_tokenizer().save_pretrained(folder)
    assert "is not among the pinned files" in shotorder("audit", out, code=1).stdout
    save_adapter(bench, "dora", "other")
    (bench.folder / "other" / "adapter_model.safetensors").replace(
        folder / "adapter_model.safetensors"
    )
    assert "adapter_model.safetensors has SHA-256" in shotorder("audit", out, code=1).stdout


def test_an_adapters_own_chat_template_is_used(bench):
    template = "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}</s>{% endfor %}"
    template += "{% if add_generation_prompt %}[assistant]\n{% endif %}"
    tiny_tokenizer(chat_template=template).save_pretrained(save_adapter(bench))
    out = bench.run(model={"adapter": "tuned"}, prompt={"chat": True}, **ONE_SET)
    assert "[user]" in (out.with_name(f"{out.name}-private") / "prompts.jsonl").read_text()


@pytest.mark.parametrize(
    "other", [{"num_hidden_layers": 1}, {"num_hidden_layers": 3}, {"hidden_size": 16}]
)
def test_another_models_adapter_is_refused(bench, other):
    save_adapter(bench, **SMALL | other)
    study = bench.study(model={"adapter": "tuned"})
    assert "doesn't fit" in shotorder("run", study, "--out", bench.new_out(), code=2).stderr


def test_what_is_no_usable_adapter_is_refused(bench):
    folder = save_adapter(bench, "prefix")
    assert "of the kind PREFIX_TUNING" in bench.refusal(model={"adapter": "tuned"})
    assert "Name it as model.adapter" in bench.refusal(model={"id": str(folder)})
    assert "needs adapter_config.json" in bench.refusal(model={"adapter": str(bench.model)})
    assert "needs model.adapter" in bench.refusal(model={"adapter_revision": "main"})
