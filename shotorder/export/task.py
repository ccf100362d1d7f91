"""An lm-eval task that scores a condition's finished prompts."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

import yaml

from shotorder.atomic import write_atomically
from shotorder.data.resources import Resources
from shotorder.design.cases import Case
from shotorder.store.formats import Plan

TASK, ITEMS = "task.yaml", "items.jsonl"


def write_task(folder: Path, cases: Sequence[Case], plan: Plan, resources: Resources) -> str:
    """Returns the command that runs it. Prompts are data, so that none is read as Jinja."""
    space = cases[0].style.answer_separator
    if not all(x.startswith(space) for case in cases for x in case.request.continuations):
        space = ""
    # A column has one type.
    as_id = int if all(isinstance(case.item.id, int) for case in cases) else str
    rows = [
        dict.fromkeys([resources.id_column or "id", "id"], as_id(case.item.id))
        | {
            "prompt": case.request.contexts[0],
            "choices": [each.removeprefix(space) for each in case.request.continuations],
            "gold": case.item.gold,
        }
        for case in cases
    ]
    write_atomically(folder / ITEMS, "".join(json.dumps(row) + "\n" for row in rows))
    metrics = ["acc", "acc_norm"] if plan.study.scoring.normalize == "characters" else ["acc"]
    task = {
        "task": "exported",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str((folder / ITEMS).resolve())}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "prompt",
        "doc_to_choice": "choices",
        "doc_to_target": "gold",
        "target_delimiter": space,
        "num_fewshot": 0,
        "metric_list": [
            {"metric": name, "aggregation": "mean", "higher_is_better": True} for name in metrics
        ],
    }
    command = _command(folder, plan, resources)
    notes = [
        "The prompts hold their examples and any chat template already. Run:",
        " ".join(command.splitlines()),
    ]
    text = "".join(f"# {note}\n" for note in notes) + yaml.safe_dump(task, sort_keys=False)
    write_atomically(folder / TASK, text)
    return command


def _command(folder: Path, plan: Plan, resources: Resources) -> str:
    model = plan.study.model

    def place(name: str | None) -> str | None:
        is_local = name and (resources.base / name).is_dir()
        return str((resources.base / str(name)).resolve()) if is_local else name

    arguments = {
        "pretrained": place(model.id),
        "revision": model.revision,
        "peft": place(model.adapter),
        "dtype": model.dtype,
        "add_bos_token": bool(plan.tokenization.start_tokens),
    }
    given = ",".join(f"{key}={value}" for key, value in arguments.items() if value is not None)
    flags = ["--model", "hf", "--model_args", given, "--tasks", "exported", "--device", "cpu"]
    return shlex.join(["lm_eval", *flags, "--include_path", str(folder.resolve())])
