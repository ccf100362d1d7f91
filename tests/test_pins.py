"""Every file that can change a score is pinned, and the pin holds for the whole run."""

import json
import os
import re
from pathlib import Path

import pytest
import torch
import transformers
from helpers import (
    CHAT_TEMPLATE,
    read_json,
    read_lines,
    reseal,
    save_model,
    shotorder,
    tickets,
    tiny_model,
    write_lines,
)

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
CODE = (
    "from transformers import LlamaConfig, LlamaForCausalLM\n"
    "class Config(LlamaConfig):\n    model_type = 'own'\n"
    "class Model(LlamaForCausalLM):\n    config_class = Config\n"
)


@pytest.fixture
def own(bench):
    """The bench's model, in a folder that the test may change."""
    bench.model = save_model(bench.folder / "own")
    return bench.model


@pytest.fixture(scope="module")
def other_weights(tmp_path_factory):
    return (save_model(tmp_path_factory.mktemp("other"), tiny_model(seed=1)) / WEIGHTS).read_bytes()


def edit(path, **changes):
    path.write_text(json.dumps(read_json(path) | changes))


def overwrite(path, content):
    """In place and with its old time, as `rsync --inplace --times` can."""
    before = path.stat()
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def around(monkeypatch, owner, name, before=lambda: None, after=lambda: None):
    honest = getattr(owner, name)

    def wrapped(*arguments, **options):
        before()
        result = honest(*arguments, **options)
        after()
        return result

    monkeypatch.setattr(owner, name, wrapped)


def around_loading(monkeypatch, **actions):
    around(monkeypatch, transformers.AutoModelForCausalLM, "from_pretrained", **actions)


def scores(out):
    return [score for record in read_lines(out / "records.jsonl") for score in record["scores"]]


def as_bin(folder, seed=0):
    (folder / WEIGHTS).unlink()
    torch.save(tiny_model(seed=seed).state_dict(), folder / "pytorch_model.bin")
    return folder / "pytorch_model.bin"


@pytest.mark.parametrize("kind", ["safetensors", "bin"])
def test_weights_overwritten_in_mid_run_are_not_used(bench, own, monkeypatch, kind):
    other = save_model(bench.folder / "other", tiny_model(seed=1))
    path, source = own / WEIGHTS, other / WEIGHTS
    if kind == "bin":
        path, source = as_bin(own), as_bin(other, seed=1)
    expected, out = scores(bench.run()), bench.new_out()
    content = source.read_bytes()
    around(monkeypatch, transformers.LlamaModel, "forward", lambda: overwrite(path, content))
    shotorder("run", bench.study(), "--out", out)
    assert scores(out) == pytest.approx(expected, abs=1e-4)


def test_loaded_weights_have_no_map_that_truncation_could_break(bench, own, monkeypatch):
    """Reading a truncated map kills the process, so this looks for one first."""

    def truncate():
        assert str(own / WEIGHTS) not in Path("/proc/self/maps").read_text()
        (own / WEIGHTS).write_bytes(b"")

    expected, out = scores(bench.run()), bench.new_out()
    around(monkeypatch, transformers.LlamaModel, "forward", truncate)
    shotorder("run", bench.study(), "--out", out, "--engine", "plain")
    assert scores(out) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weights_swapped_only_while_they_load(bench, own, other_weights, monkeypatch, dtype):
    path, out = own / WEIGHTS, bench.new_out()
    honest, study = path.read_bytes(), bench.study(model={"dtype": dtype})
    with monkeypatch.context() as patch:
        around_loading(
            patch,
            before=lambda: overwrite(path, other_weights),
            after=lambda: overwrite(path, honest),
        )
        said = shotorder("run", study, "--out", out, code=2).stderr
    assert f"{WEIGHTS} changed while it was being read" in said
    assert not (out / "records.jsonl").exists()
    shotorder("run", "--resume", "--out", out)
    shotorder("audit", out, "--rescore", 2)


def test_a_remembered_hash_does_not_outlive_its_file(bench, own, other_weights, monkeypatch):
    # An hour on, the files count as settled, and their hashes are remembered.
    monkeypatch.setattr("time.time_ns", lambda: own.stat().st_ctime_ns + 3600 * 10**9)
    swap = lambda: overwrite(own / WEIGHTS, other_weights)  # noqa: E731
    around(monkeypatch, transformers.AutoTokenizer, "from_pretrained", after=swap)
    assert f"{WEIGHTS} has SHA-256" in bench.refusal()


def test_rescoring_with_weights_that_change_fails(bench, own, other_weights, monkeypatch):
    out = bench.run()
    around_loading(monkeypatch, before=lambda: overwrite(own / WEIGHTS, other_weights))
    assert "A pinned file changed" in shotorder("audit", out, "--rescore", 2, code=1).stdout


@pytest.mark.parametrize("changes", [{}, {"generation": {"max_tokens": 2}, "scoring": None}])
def test_a_tokenizer_that_is_loaded_again_is_checked_again(bench, own, monkeypatch, changes):
    path, out = own / "tokenizer.json", bench.new_out()
    swapped = path.read_bytes().replace(b'"<s>"', b'"<t>"')
    around(monkeypatch, transformers.LlamaForCausalLM, "eval", lambda: overwrite(path, swapped))
    said = shotorder("run", bench.study(**changes), "--out", out, code=2).stderr
    assert re.search("tokenizer.json (has SHA-256|changed while)", said)


def test_data_swapped_only_while_it_is_read(bench, monkeypatch):
    from shotorder.data import dataset

    path = bench.folder / "items.jsonl"
    around(
        monkeypatch,
        dataset,
        "read_table",
        before=lambda: write_lines(path, tickets("items")[12:24]),
        after=lambda: write_lines(path, tickets("items")[:12]),
    )
    assert "items.jsonl changed while it was being read" in bench.refusal()


def add_adapter(folder):
    from peft import LoraConfig, get_peft_model

    settings = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    get_peft_model(tiny_model(), settings).save_pretrained(folder)


def test_an_adapter_is_refused(bench, own):
    out = bench.run()
    add_adapter(own)
    assert "has a PEFT adapter (adapter_config.json)" in bench.refusal()
    assert "adapter_config.json is not among the pinned" in bench.refusal_of(out / "plan.json")
    assert "adapter_config.json is not among the pinned" in shotorder("audit", out, code=1).stdout


def test_an_adapter_that_arrives_during_loading(bench, own, monkeypatch):
    around_loading(monkeypatch, before=lambda: add_adapter(own))
    said = shotorder("run", bench.study(), "--out", bench.new_out(), code=2).stderr
    assert "adapter_config.json is not among the pinned" in said


# Each of these rearranges a model's folder, and returns a file that loading then reads.


def shard_with_another_name(folder, name="layers-0.safetensors"):
    (folder / WEIGHTS).unlink()
    tiny_model().save_pretrained(folder, max_shard_size="100KB")
    first = min(folder.glob("model-*.safetensors"))
    (folder / name).parent.mkdir(exist_ok=True)
    first.rename(folder / name)
    (folder / INDEX).write_text((folder / INDEX).read_text().replace(first.name, name))
    return name


def shard_in_a_subfolder(folder):
    return shard_with_another_name(folder, "parts/0.safetensors")


def weights_named_in_the_config(folder):
    (folder / "tuned.safetensors").write_bytes((folder / WEIGHTS).read_bytes())
    edit(folder / "config.json", transformers_weights="tuned.safetensors")
    return "tuned.safetensors"


def bin_beside_a_stray_shard(folder):
    (folder / "model-00001-of-00002.safetensors").write_bytes(b"left over")
    return as_bin(folder).name


def config_for_this_version(folder):
    (folder / "config.4.0.0.json").write_bytes((folder / "config.json").read_bytes())
    edit(folder / "config.json", configuration_files=["config.4.0.0.json"])
    return "config.4.0.0.json"


def additional_chat_template(folder):
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "default.jinja").write_text(CHAT_TEMPLATE)
    return "additional_chat_templates/default.jinja"


def own_code(folder, module="own", code=CODE):
    (folder / module).parent.mkdir(exist_ok=True)
    (folder / f"{module}.py").write_text(code)
    classes = {"AutoConfig": f"{module}.Config", "AutoModelForCausalLM": f"{module}.Model"}
    edit(folder / "config.json", model_type="own", auto_map=classes)
    return f"{module}.py"


def code_in_a_subfolder(folder):
    return own_code(folder, "code/own")


def file_that_the_code_names(folder):
    own_code(folder, code=CODE + "    scales = 'scales.txt'\n")
    (folder / "scales.txt").write_text("1")
    return "scales.txt"


def custom_generate(folder):
    (folder / "custom_generate").mkdir()
    (folder / "custom_generate" / "generate.py").write_text("def generate(model): pass\n")
    return "custom_generate/generate.py"


@pytest.mark.parametrize(
    "arrange",
    [
        shard_with_another_name,
        shard_in_a_subfolder,
        weights_named_in_the_config,
        bin_beside_a_stray_shard,
        config_for_this_version,
        additional_chat_template,
        code_in_a_subfolder,
        file_that_the_code_names,
        custom_generate,
    ],
)
def test_what_loading_reads_is_pinned(bench, own, arrange):
    name, trust = arrange(own), ["--allow-remote-code"]
    out = bench.run(trust=trust, scoring={"verify": "none"})
    plan = read_json(out / "plan.json")
    assert name in plan["study"]["model"]["sha256"]
    # As a plan from before the file was pinned has it.
    del plan["study"]["model"]["sha256"][name]
    (out / "plan.json").write_text(json.dumps(plan))
    reseal(out)
    assert f"{name} is not among the pinned" in shotorder("audit", out, *trust, code=1).stdout


def test_every_vocabulary_that_transformers_knows_is_pinned(bench, own):
    sources = (Path(transformers.__file__).parent / "models").glob("*/tokenization_*.py")
    tables = re.findall(r"\nVOCAB_FILES_NAMES = \{[^}]*", "".join(x.read_text() for x in sources))
    names = set(re.findall(r'"([\w.-]+\.\w+)"', "".join(tables)))
    assert len(names) > 20
    for name in names:
        (own / name).touch()
    pinned = shotorder("prepare", bench.study()).stdout.split()
    assert names <= set(pinned)


def test_what_loading_does_not_read_is_free_to_change(bench, own):
    out = bench.run()
    (own / "checkpoint-1").mkdir()
    for name in ("README.md", "training_args.bin", "tekken.json", "checkpoint-1/config.json"):
        (own / name).write_text("{}")
    shotorder("audit", out, "--rescore", 1)
    assert bench.plan() == read_json(out / "plan.json")


def test_code_from_another_repository_is_refused_where_it_would_run(bench, own):
    edit(own / "config.json", auto_map={"AutoModelForCausalLM": "acme/code--own.Model"})
    bench.run()
    assert "from another repository (acme/code" in bench.refusal("--allow-remote-code")


def test_shard_that_is_missing_or_outside_the_folder(bench, own):
    name = shard_with_another_name(own)
    (own / name).rename(bench.folder / name)
    assert f"lacks {name}" in bench.refusal()
    (own / INDEX).write_text((own / INDEX).read_text().replace(name, f"../{name}"))
    assert "outside its folder" in bench.refusal()
