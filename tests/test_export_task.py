"""An exported task gives the run's scores through lm-eval's own command, or isn't written."""

import shutil

import peft
import pytest
from helpers import (
    SMALL,
    TEAMS,
    read_lines,
    save_model,
    shotorder,
    tickets,
    tiny_model,
    tiny_tokenizer,
    write_lines,
)
from mock_vllm import MockVllm
from test_adapters import LORA, save_adapter
from test_export import NO_SYSTEM, exported, lm_eval_samples
from tokenizers import processors

QUICK = {"examples": {"sets": 1}, "scoring": {"verify": "none"}}


def assert_same_scores(bench, run, *flags, metric="acc"):
    _, said = exported(run, "--choose", "A_reverse", *flags)
    samples = lm_eval_samples(said, bench.folder)
    records = read_lines(run / "records.jsonl")
    ours = {record["item"]: record for record in records if record["condition"] == "A_reverse"}
    assert len(samples) == len(ours)
    for sample in samples:
        record = ours[sample["doc"]["id"]]
        for (score, _), logprobs in zip(sample["filtered_resps"], record["logprobs"], strict=True):
            assert float(score) == pytest.approx(sum(logprobs), abs=5e-4 * len(logprobs))
        assert sample["metrics"] == [metric]
        assert sample[metric] == (record["prediction"] == record["gold"])


def assert_no_task(run, cause):
    out, said = exported(run)
    assert [path.name for path in out.iterdir()] == ["prompt.json"]
    assert cause in " ".join(said.split()) and "--model_args" not in said


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"prompt": {"chat": True}}, "white space"),
        ({"prompt": {"template": "{{ticket}}\n", "answer_separator": ""}}, "white space"),
        ({"model": {"dtype": "bfloat16"}}, "bfloat16"),
        (
            {"scoring": {"normalize": "tokens"}, "prompt": {"choices": [*TEAMS, "none of them"]}},
            "divides by tokens",
        ),
        (
            {"scoring": {"normalize": "characters"}, "prompt": {"reply": "Team {{answer}}."}},
            "divides by characters",
        ),
    ],
)
def test_no_task_where_lm_eval_would_score_otherwise(bench, changes, cause):
    assert_no_task(bench.run(**QUICK | changes), cause)


@pytest.mark.slow
def test_lm_eval_adds_no_end_token_that_the_run_left_out(bench):
    model, tokenizer = save_model(bench.folder / "model"), tiny_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    tokenizer.save_pretrained(model)
    assert_same_scores(bench, bench.run(model={"id": str(model)}, **QUICK))


def test_no_task_where_lm_eval_would_resize_the_embeddings(bench):
    wider = tiny_model()
    wider.resize_token_embeddings(640, mean_resizing=False)
    save_adapter(bench)
    model = {"id": str(save_model(bench.folder / "model", wider)), "adapter": "tuned"}
    assert_no_task(bench.run(model=model, **QUICK), "resize")


def test_no_task_for_a_servers_scores(bench):
    with MockVllm(str(bench.model)) as mock:
        run = bench.run("--engine", "vllm", "--endpoint", mock.address, **QUICK)
    assert_no_task(run, "server")


def test_no_task_once_the_weights_have_changed(bench):
    run = bench.run(model={"id": str(save_model(bench.folder / "model"))}, **QUICK)
    tiny_model(seed=1).save_pretrained(bench.folder / "model")
    assert_no_task(run, "SHA-256")


@pytest.mark.slow
def test_a_hub_adapter_is_loaded_at_its_own_commit_with_its_own_tokenizer(bench, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    cache, commits = bench.folder / "cache", {"base": "a" * 40, "tuned": "b" * 40}
    folders = {x: cache / f"models--test--{x}" / "snapshots" / commits[x] for x in commits}
    shutil.copytree(bench.model, folders["base"])
    peft.get_peft_model(tiny_model(), peft.LoraConfig(**LORA)).save_pretrained(folders["tuned"])
    texts = [row["ticket"] for row in tickets("pool") + tickets("items")]
    tiny_tokenizer().train_new_from_iterator(texts, 600).save_pretrained(folders["tuned"])
    model = {"id": "test/base", "revision": commits["base"], "adapter": "test/tuned"}
    study = bench.study(model=model | {"adapter_revision": commits["tuned"]}, **QUICK)
    shotorder("run", study, "--out", run := bench.new_out(), "--cache", cache)
    assert_same_scores(bench, run, "--cache", cache)


@pytest.mark.slow
def test_a_chat_prompt_with_soft_capping_and_odd_paths(bench):
    capped = tiny_model("gemma2", **SMALL, head_dim=8, attn_logit_softcapping=0.05)
    folder = save_model(bench.folder / "a,b [1]", capped, chat_template=NO_SYSTEM)
    study = QUICK | {"model": {"id": str(folder)}, "prompt": {"chat": True}}
    shotorder("run", bench.study(**study), "--out", run := bench.folder / "runs [1]" / "run")
    assert_same_scores(bench, run)


def test_no_task_for_answers_that_look_like_dates(bench):
    dates = dict(zip(TEAMS, ["2021-01-05", "2022-11-30", "2023-03-17"], strict=True))
    for name in ("items", "pool"):
        rows = [row | {"team": dates[row["team"]]} for row in tickets(name)]
        write_lines(bench.folder / f"{name}.jsonl", rows)
    assert_no_task(bench.run(**QUICK, prompt={"choices": list(dates.values())}), "dates")


@pytest.mark.slow
def test_a_start_token_and_scores_divided_by_characters(bench):
    study = {"model": {"bos": "always"}, "scoring": {"normalize": "characters", "verify": "none"}}
    assert_same_scores(bench, bench.run(**QUICK | study), metric="acc_norm")
