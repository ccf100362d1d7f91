"""An lm-eval task that scores a condition's finished prompts, if it gives the run's scores."""

import glob
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from shotorder.atomic import write_atomically
from shotorder.data.model_files import ModelFiles, of_adapter
from shotorder.errors import InputError, first_line
from shotorder.plan.experiment import Case, Experiment
from shotorder.prompt.pieces import PieceEncoder, TokenCuts
from shotorder.store.formats import Manifest, Plan

TASK, ITEMS = "task.yaml", "items.jsonl"
_PLAIN_VALUE = re.compile(r"[\w./-]+")


class NoTaskError(Exception):
    """Its message says why lm-eval wouldn't give the run's scores."""


def write_task(
    folder: Path, cases: Sequence[Case], experiment: Experiment, manifest: Manifest
) -> str:
    """Returns the command that runs it. Prompts are data, so that none is read as Jinja."""
    plan, files = experiment.plan, experiment.files
    cases = [case for case in cases if case.item.gold is not None]
    _refuse_other_scoring(plan, manifest, cases)
    space = cases[0].style.answer_separator
    if not all(
        continuation.startswith(space)
        for case in cases
        for continuation in case.request.continuations
    ):
        space = ""
    choices = [[text.removeprefix(space) for text in case.request.continuations] for case in cases]
    metric = _metric(plan.study.scoring.normalize, cases, choices)
    try:
        arguments = _model_arguments(plan, files)
        _refuse_other_tokens(cases, files, arguments)
    except InputError as error:
        raise NoTaskError(f"lm-eval couldn't load the run's model. {first_line(error)}") from None
    # A column has one type.
    as_id = int if all(isinstance(case.item.id, int) for case in cases) else str
    rows = [
        dict.fromkeys([experiment.dataset.id_column or "id", "id"], as_id(case.item.id))
        | {"prompt": case.request.contexts[0], "choices": texts, "gold": case.item.gold}
        for case, texts in zip(cases, choices, strict=True)
    ]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    if _as_lm_eval_reads(lines) != rows:
        raise NoTaskError("lm-eval would read some of the answers or ids as dates, not as text.")
    write_atomically(folder / ITEMS, lines)
    task = {
        "task": "exported",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": glob.escape(str((folder / ITEMS).resolve()))}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "prompt",
        "doc_to_choice": "choices",
        "doc_to_target": "gold",
        "target_delimiter": space,
        "num_fewshot": 0,
        "metric_list": [{"metric": metric, "aggregation": "mean", "higher_is_better": True}],
    }
    command = _command(folder, arguments)
    notes = [
        "The scores are uncalibrated. The prompts hold their examples and any chat template. Run:",
        " ".join(command.splitlines()),
    ]
    text = "".join(f"# {note}\n" for note in notes) + yaml.safe_dump(task, sort_keys=False)
    write_atomically(folder / TASK, text)
    return command


def _as_lm_eval_reads(lines: str) -> Any:
    from pyarrow import BufferReader
    from pyarrow.json import ReadOptions, read_json

    return read_json(BufferReader(lines.encode()), ReadOptions(block_size=len(lines))).to_pylist()


def _refuse_other_scoring(plan: Plan, manifest: Manifest, cases: Sequence[Case]) -> None:
    if plan.record_kind != "scored":
        raise NoTaskError("lm-eval would mark written answers by other rules.")
    if not cases:
        raise NoTaskError("lm-eval needs labelled items, and the run has none.")
    if manifest.server:
        raise NoTaskError("A server gave the run's scores, and lm-eval would use other weights.")
    if (dtype := plan.study.model.dtype) != "float32":
        raise NoTaskError(f"In {dtype}, lm-eval's scores would round differently from the run's.")
    if any(case.request.contexts[0][-1:].isspace() for case in cases):
        raise NoTaskError(
            "The prompt ends in white space, such as a chat template's last line break. lm-eval "
            "would score that with each answer, and the run didn't."
        )


def _metric(normalize: str, cases: Sequence[Case], choices: Sequence[list[str]]) -> str:
    """The one that ranks each item's choices as the run did."""
    divisors = [case.divisors(normalize) for case in cases]
    if normalize == "characters" and divisors == [list(map(len, texts)) for texts in choices]:
        return "acc_norm"
    if all(len(set(of_item)) == 1 for of_item in divisors):
        return "acc"
    raise NoTaskError(f"lm-eval has no metric that divides by {normalize} as the run did.")


def _model_arguments(plan: Plan, files: ModelFiles) -> dict[str, Any]:
    model = plan.study.model
    arguments: dict[str, Any] = {"pretrained": model.id, "revision": model.revision}
    if not model.revision:
        arguments = {"pretrained": str(files.folder(weights=True).resolve())}
    if model.adapter:
        # lm-eval has one revision for model and adapter. A folder needs none.
        arguments["peft"] = str(files.adapter_folder(weights=True).resolve())
        if "tokenizer_config.json" in of_adapter(model.sha256):
            arguments["tokenizer"] = arguments["peft"]
    # Transformers' default attention skips soft-capping.
    if getattr(files.causal_config().get_text_config(), "attn_logit_softcapping", None):
        arguments["attn_implementation"] = "eager"
    if files.access.allow_remote_code and files.has_custom_code:
        arguments["trust_remote_code"] = True
    return arguments | {
        "backend": "causal",
        "dtype": model.dtype,
        "add_bos_token": bool(plan.tokenization.start_tokens),
        # Where it finds no limit, lm-eval cuts prompts to 2,048 tokens.
        "max_length": plan.tokenization.max_tokens,
    }


def _refuse_other_tokens(
    cases: Sequence[Case], files: ModelFiles, arguments: dict[str, Any]
) -> None:
    """Load the tokenizer and encode every prompt as lm-eval's `HFLM` does with `arguments`."""
    import transformers

    adds_bos = arguments["add_bos_token"]
    tokenizer = files.load(
        transformers.AutoTokenizer, from_adapter="tokenizer" in arguments, add_bos_token=adds_bos
    )
    embeddings = files.causal_config().get_text_config().vocab_size
    if "peft" in arguments and embeddings != len(tokenizer):
        raise NoTaskError(
            f"With an adapter, lm-eval would resize the model's {embeddings:,} embeddings to the "
            f"tokenizer's {len(tokenizer):,}, which changes the scores."
        )
    start = tokenizer.bos_token or tokenizer.eos_token
    pieces = PieceEncoder(
        lambda texts: tokenizer(list(texts), add_special_tokens=False)["input_ids"],
        TokenCuts(tokenizer),
    )
    for case in cases:
        request, context = case.request, case.request.contexts[0]
        has_start = bool(start) and context.startswith(start)
        stem = tokenizer.encode(context, add_special_tokens=adds_bos and not has_start)
        for text, candidate in zip(request.continuations, request.candidates, strict=True):
            added = pieces.added(context, text)
            is_same = added is not None and added.tolist() == candidate.targets
            if not (context and is_same and stem == candidate.tokens[: -candidate.scored].tolist()):
                raise NoTaskError(
                    f"lm-eval would give the model other tokens than the run did, "
                    f"at {case.location}."
                )


def _command(folder: Path, arguments: dict[str, Any]) -> str:
    given = ",".join(f"{key}={value}" for key, value in arguments.items())
    # lm-eval splits that form at commas, and reads brackets and quotation marks.
    if not all(_PLAIN_VALUE.fullmatch(str(value)) for value in arguments.values()):
        given = json.dumps(arguments)
    flags = ["--model", "hf", "--model_args", given, "--tasks", "exported", "--device", "cpu"]
    return shlex.join(["lm_eval", *flags, "--include_path", str(folder.resolve())])
