"""Rules for `prompt.options` and `vary`, and the keys of `prompt` that they fill in."""

from collections.abc import Iterator
from typing import Any

from shotorder.study.schema import StudyConfig, Vary


def with_first_levels(study: StudyConfig) -> StudyConfig:
    """`prompt` as the first level of each factor has it. Rows and labels are read by that."""
    prompt, vary = study.prompt, study.vary or Vary()
    filled: dict[str, Any] = {}
    if vary.instruction:
        filled["instruction"] = next(iter(vary.instruction.values())) or None
    if vary.template and not study.task:
        filled["template"] = next(iter(vary.template.values()))
    if not (prompt.choices or study.task or study.judge):
        if prompt.options and prompt.options.source:
            filled["choices"] = prompt.options.source
        elif vary.choices:
            filled["choices"] = next(iter(vary.choices.values()))
    return study.model_copy(update={"prompt": prompt.model_copy(update=filled)})


def vary_conflicts(study: StudyConfig) -> Iterator[str]:
    vary, prompt = study.vary or Vary(), study.prompt
    given = {"prompt.options": prompt.options}
    given |= {f"vary.{key}": getattr(vary, key) for key in ("option_order", "swap", "choices")}
    needs_choices = [key for key, value in given.items() if value]
    if needs_choices and study.is_free_text:
        yield f"{needs_choices[0]} needs choices to pick from, and these answers are free text"
    changes_rows = [*needs_choices, *(["vary.template"] if vary.template else [])]
    for key, is_given in (
        ("prompt.bare_question", prompt.bare_question),
        ("scoring.harness_task", study.scoring.harness_task),
        ("generated probes", "generated" in study.probes),
    ):
        if changes_rows and is_given:
            yield f"{key} can't follow {changes_rows[0]}; remove one of them"
    if study.examples.per_item and (prompt.options or vary.choices):
        yield "examples.per_item brings finished answers, so remove prompt.options and vary.choices"
    if not study.task and "" in (vary.template or {}).values():
        yield "vary.template has an empty level, which only a `task` can fill"
    if prompt.options:
        yield from _options(study)
    if vary.option_order and not (prompt.options or study.task or study.judge):
        yield "vary.option_order needs prompt.options, and {{options}} in the template"
    if vary.choices:
        yield from _label_words(study, vary.choices)
    if study.judge and (vary.option_order or vary.choices):
        yield from _judge(study, vary)


def _options(study: StudyConfig) -> Iterator[str]:
    prompt = study.prompt
    source = prompt.options.source if prompt.options else None
    if study.judge:
        yield "a judge's options are its criteria's; remove prompt.options, or use vary.swap"
    if source and not study.task and source not in (prompt.choices, prompt.answers):
        yield "prompt.options.from and prompt.choices both name the options; keep one of them"
    if study.task and isinstance(source, list):
        yield "with a `task`, prompt.options.from names a column"
    marks = prompt.marks
    if len(prompt.answers or ()) > len(marks):
        yield f"prompt.options.marks needs a mark for each of {len(prompt.answers or ())} options"
    if not study.generation and any(a != b and b.startswith(a) for a in marks for b in marks):
        yield "one of prompt.options.marks starts another, so the longer could never win"


def _label_words(study: StudyConfig, levels: dict[str, list[str]]) -> Iterator[str]:
    if study.task or study.judge or study.varies_marks:
        return
    answers = study.prompt.answers
    if answers is None:
        yield "vary.choices needs the same choices in every row, or prompt.options for marks"
    for name, words in levels.items():
        if answers and len(words) != len(answers):
            yield f"vary.choices.{name} needs a word for each of {len(answers)} choices, in order"


def _judge(study: StudyConfig, vary: Vary) -> Iterator[str]:
    judge = study.judge
    if judge and judge.calls == "all-in-one":
        yield "vary.option_order and vary.choices need judge.calls: per-criterion"
    if judge and vary.option_order and judge.shuffle_options:
        yield "vary.option_order orders the options, so remove judge.shuffle_options"
    if vary.option_order and not study.prompt.shows_rubric:
        yield "vary.option_order moves the rubric's options; put {{rubric}} in prompt.messages"
