"""The second opinion: lm-eval's own task, prompt assembly and `HFLM`."""

import io
import logging
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from typing import Any

import datasets
from lm_eval.api.instance import Instance
from lm_eval.api.samplers import ContextSampler
from lm_eval.api.task import ConfigurableTask
from lm_eval.evaluator import evaluate

from shotorder.backends.harness_private import HarnessModel, LeanHarnessModel, load_yaml
from shotorder.backends.interface import HarnessResult
from shotorder.data.dataset import Dataset
from shotorder.data.task_files import TaskFile, open_task
from shotorder.data.templates import compiled_template, one_starts_another
from shotorder.errors import CheckError, InputError, first_line
from shotorder.plan.experiment import Case
from shotorder.store.formats import Tokenization
from shotorder.study.values import row_id

_KEY = "shotorder_key"
Document = dict[str, Any]


class FixedSampler(ContextSampler):
    """Overrides the choice of examples and nothing else."""

    keys_for: Callable[[Document | None], list[int]]

    def sample(self, n: int, eval_doc: Document | None = None, **_: Any) -> list[Document]:
        by_key = {document[_KEY]: document for document in self.df}
        return [by_key[key] for key in self.keys_for(eval_doc)]


class Harness:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        dataset: Dataset,
        tokenization: Tokenization,
        task: str | None,
        batch_size: int | None = None,
    ) -> None:
        """With a `batch_size`, as in the benchmark, lm-eval computes all its usual logits."""
        logging.getLogger("lm_eval").setLevel(logging.ERROR)
        self._dataset, self._study = dataset, dataset.study
        self._model = (HarnessModel if batch_size else LeanHarnessModel)(
            model,
            backend="causal",
            tokenizer=tokenizer,
            max_length=tokenization.max_tokens,
            batch_size=batch_size or 1,
            softmax_dtype="float32",
            chat_template_args=self._study.prompt.chat_options,
        )
        self._model.start_tokens = tokenization.start_tokens
        self._model.moves_white_space = bool(dataset.task) and not self._study.prompt.chat
        self.task_name = self._study.task or task
        # By name: lm-eval's own reading of the task, or of each task of a group.
        self._configs: dict[str, dict[str, Any]] = {}
        if self.task_name:
            with dataset.access.reading():
                file = _task_file(self.task_name, dataset)
                for name, task_file in (file.members or {self.task_name: file}).items():
                    config = (
                        load_yaml(task_file.path) if task_file.path else {}
                    ) | task_file.overrides
                    self._configs[name] = (
                        config | {"process_docs": None} if dataset.task else config
                    )
            if file.members and not dataset.task:
                raise InputError(f"scoring.harness_task: {task} is a group; name one of its tasks")

    def _task_of(self, case: Case) -> str:
        task = self._dataset.task
        return task.member(case.item.row).name if task else self.task_name or ""

    def can_assemble(self, case: Case) -> bool:
        style, config = case.style, self._configs.get(self._task_of(case))
        if case.item.gold is None:
            return False
        if style.messages or style.reply or case.request.is_adapted:
            return False
        if style.tools or style.lists_in_prompt:
            return False
        if style.answer_end and one_starts_another(case.item.choices):
            return False
        if style.placement in ("system-start", "system-end", "user-end"):
            return False
        if style.bare_question and not case.examples:
            return False
        if config is None:
            return True
        if self._dataset.task and (style.template or style.changes_rows):
            return False
        changes_examples = self._study.examples.reason or self._study.examples.differ_by_item
        joins_differently = (style.instruction and config.get("description")) or (
            style.chat and config.get("gen_prefix")
        )
        return not (changes_examples or joins_differently)

    def score(self, cases: Sequence[Case]) -> list[HarnessResult]:
        """The cases must be of one condition."""
        by_task: dict[str, list[Case]] = {}
        for case in filter(self.can_assemble, cases):
            by_task.setdefault(self._task_of(case), []).append(case)
        with redirect_stderr(io.StringIO()):  # lm-eval's progress bars have no switch.
            try:
                harness_results = {
                    task: iter(self._evaluate(cases)) for task, cases in by_task.items()
                }
            except (KeyError, TypeError, ValueError, IndexError, AssertionError) as error:
                raise CheckError(
                    f"lm-eval can't run its task on these rows: {first_line(error)}"
                ) from None
            return [
                next(harness_results[self._task_of(case)])
                if self.can_assemble(case)
                else self._finished(case)
                for case in cases
            ]

    def _finished(self, case: Case) -> HarnessResult:
        pairs = list(zip(case.request.contexts, case.request.continuations, strict=True))
        requests = [Instance("loglikelihood", {}, pair, n) for n, pair in enumerate(pairs)]
        return HarnessResult(pairs, [total for total, _ in self._model.loglikelihood(requests)])

    def _evaluate(self, cases: Sequence[Case]) -> list[HarnessResult]:
        style = cases[0].style
        config = self._lm_eval_task(cases) if self._configs else self._study_task(cases)
        task = ConfigurableTask(
            config=config
            | {
                "task": "shotorder",
                "num_fewshot": max(len(case.examples) for case in cases),
                "metric_list": [
                    {"metric": name, "aggregation": "mean", "higher_is_better": True}
                    for name in ("acc", "acc_norm")
                ],
            }
        )
        gap = task.fewshot_cfg.fewshot_delimiter
        instruction = gap.join(filter(None, [style.instruction, style.rubric])) or None
        if instruction and not style.chat:  # lm-eval puts no separator after it.
            instruction += gap
        results = evaluate(
            self._model,
            {"tasks": {"shotorder": task}},
            bootstrap_iters=0,
            system_instruction=instruction,
            apply_chat_template=style.chat,
            fewshot_as_multiturn=style.placement == "turns",
            confirm_run_unsafe_code=self._dataset.access.allow_task_code,
        )
        samples = {sample["doc"][_KEY]: sample for sample in results["samples"]["shotorder"]}
        return [self._result(task, samples[key], case) for key, case in enumerate(cases)]

    def _result(self, task: Any, sample: Document, case: Case) -> HarnessResult:
        document, column = sample["doc"], self._dataset.id_column
        gold = task.doc_to_text(document) if task.multiple_input else sample["target"]
        choices = task.doc_to_choice(document)
        return HarnessResult(
            pairs=[(context, continuation) for context, continuation in sample["arguments"]],
            sums=[total for total, _ in sample["filtered_resps"]],
            item=row_id(document[column]) if column in document else case.item.id,
            gold=choices.index(gold) if gold in choices else gold,
            metrics={name: sample[name] for name in ("acc", "acc_norm")},
        )

    def _lm_eval_task(self, cases: Sequence[Case]) -> dict[str, Any]:
        """The task as lm-eval defines it, on the raw rows that these cases need."""
        config = self._configs[self._task_of(cases[0])]
        examples = sorted(cases[0].examples, key=lambda example: str(example.id))
        keys = [examples.index(example) for example in cases[0].examples]
        items = [{**case.item.row, _KEY: key} for key, case in enumerate(cases)]
        pool = [{**example.row, _KEY: key} for key, example in enumerate(examples)]
        fewshot = dict(config.get("fewshot_config") or {})
        fewshot |= {"samples": None, "split": "pool", "sampler": _sampler(lambda _: keys)}
        if self._dataset.task:
            fewshot["process_docs"] = None
        return config | {
            "custom_dataset": _splits(items=items, pool=pool or items),
            "test_split": "items",
            "fewshot_split": "pool",
            "fewshot_config": fewshot,
            "filter_list": None,
            "repeats": 1,
        }

    def _study_task(self, cases: Sequence[Case]) -> dict[str, Any]:
        """A task made of callables, because lm-eval's Jinja has no sandbox."""
        style = cases[0].style
        rows = [(case.item.row, case.item.gold or 0, case.item.choices) for case in cases]
        shown: list[tuple[Document, int | str, tuple[str, ...]]] = [*rows]
        keys = []
        for case in cases:
            keys.append(list(range(len(shown), len(shown) + len(case.examples))))
            for example in case.examples:
                reply = style.reason_separator.join(filter(None, [example.answer, example.reason]))
                shown.append((example.row, reply, ()))
        documents = [{_KEY: key} for key in range(len(shown))]
        return {
            "output_type": "multiple_choice",
            "custom_dataset": _splits(rows=documents[: len(cases)]),
            # Only with no split for either does lm-eval tell the sampler which item it is for.
            "validation_split": "rows",
            "fewshot_config": {
                "samples": documents,
                "sampler": _sampler(lambda document: keys[document[_KEY]]),
            },
            "doc_to_text": lambda document: compiled_template(style.template or "").render(
                shown[document[_KEY]][0]
            ),
            "doc_to_target": lambda document: shown[document[_KEY]][1],
            "doc_to_choice": lambda document: list(shown[document[_KEY]][2]),
            "target_delimiter": style.answer_separator,
            "fewshot_delimiter": style.example_separator,
        }


def _task_file(name: str, dataset: Dataset) -> TaskFile:
    """lm-eval reads the task's files itself, so those that are pinned are checked again."""
    pinned = dataset.study.task_sha256
    if dataset.task and not pinned:
        return dataset.task.file
    return open_task(name, dataset.base, dataset.access, pinned)


def _sampler(keys_for: Callable[[Any], list[int]]) -> type[FixedSampler]:
    """lm-eval wants a class, and builds it without the task."""
    return type("FixedSampler", (FixedSampler,), {"keys_for": staticmethod(keys_for)})


def _splits(**rows: list[Document]) -> Callable[..., Any]:
    return lambda **_: {
        name: datasets.Dataset.from_list(documents) for name, documents in rows.items()
    }
