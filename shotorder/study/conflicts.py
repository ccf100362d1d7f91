"""Rules that span several keys of a study: no key is accepted and then ignored."""

import re
from collections.abc import Iterator
from typing import Any

from shotorder.errors import brief, suggest
from shotorder.study.own_conflicts import own_conflicts
from shotorder.study.schema import StudyConfig, Vary
from shotorder.study.vary_rules import vary_conflicts

_JINJA = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)
# Not the start of a TeX command such as \neq.
_UNREAD_BREAK = re.compile(r"\\n(?![a-z])")


def _given(section: Any, *keys: str) -> list[str]:
    fields = type(section).model_fields
    return [key for key in keys if getattr(section, key) != fields[key].default]


def conflicts(study: StudyConfig) -> Iterator[str]:
    yield from vary_conflicts(study)
    yield from _judge(study)
    yield from _generation(study)
    yield from _sources(study)
    yield from _examples(study)
    yield from _probes(study)
    yield from own_conflicts(study)
    keys = "template", "instruction", "reply", "example_separator", "answer_separator"
    typed = {f"prompt.{key}": getattr(study.prompt, key) for key in keys}
    for key in ("template", "instruction"):
        levels = getattr(study.vary or Vary(), key) or {}
        typed = {f"vary.{key}.{name}": text for name, text in levels.items()} | typed
    for key, source in typed.items():
        text = _JINJA.sub(" ", source or "")
        if "\n" not in text and _UNREAD_BREAK.search(text):
            yield f"{key} has \\n as two characters; it breaks a line only in double quotes"
    placements = study.placements or []
    if placements and not study.prompt.chat:
        yield "placements need a chat template; set prompt.chat: true"
    if study.prompt.adapt_to_template is not None and (study.model.hosted or not study.prompt.chat):
        yield "prompt.adapt_to_template is for a local model with prompt.chat: true; remove it"
    if {"system-start", "system-end"} <= set(placements) and not _always_instructs(study):
        yield "system-start and system-end differ only with a prompt.instruction; add one"
    if sum(isinstance(order, int) for order in study.orders) > 1:
        yield "orders has several numbers; an explicit order needs two brackets: [[2, 1, 3]]"


def _always_instructs(study: StudyConfig) -> bool:
    levels = (study.vary or Vary()).instruction
    return all(levels.values()) if levels else bool(study.prompt.instruction)


def _sources(study: StudyConfig) -> Iterator[str]:
    data, prompt = study.data, study.prompt
    if study.task:
        taken = _given(prompt, "template", "choices", "answer_separator", "example_separator")
        taken += _given(prompt, "bare_question") + _given(data, "label", "quotes", "header")
        taken += _given(study.examples, "per_item") + _given(study.scoring, "harness_task")
        if taken:
            yield f"`task` supplies the rows and their text, so remove {', '.join(taken)}"
        return
    needed = {"data.items": data.items, "data.label": data.label, "prompt.choices": prompt.choices}
    if not study.examples.per_item:
        needed |= {"data.pool": data.pool, "prompt.template": prompt.template}
    if study.judge or study.generation:
        del needed["prompt.choices"]
    if study.judge:
        del needed["data.label"]
        if study.judge.autorubric:
            needed.pop("prompt.template", None)
    for key, value in needed.items():
        if not value:
            yield f"{key} is missing; add it, or name an lm-eval `task`"
    if not data.hub and (unused := _given(data, "config", "revision")):
        yield f"data.{unused[0]} is for hub data sets; add data.hub or remove it"


def _judge(study: StudyConfig) -> Iterator[str]:
    judge = study.judge
    if not judge:
        if study.gate:
            yield "`gate` has the limits for a `judge`; add one, or remove it"
        return
    names = [each.name for each in judge.criteria]
    for name in (study.gate and study.gate.criteria) or {}:
        if names and name not in names:
            yield f"gate.criteria has {brief(name)}, which is no criterion. {suggest(name, names)}"
    unused = _given(study, "task", "probes") + _given(study.data, "label")
    unused += _given(study.prompt, "choices", "bare_question")
    unused += _given(study.examples, "per_item", "block_tokens", "criteria", "reason")
    unused += _given(study.scoring, "harness_task")
    if unused:
        yield f"a judge's labels and choices come from its criteria, so remove {', '.join(unused)}"
    if judge.autorubric and (unused := _given(judge, "criteria", "guidelines")):
        yield f"judge.autorubric takes the rubric from the data, so remove judge.{unused[0]}"
    if not (judge.autorubric or judge.criteria):
        yield "judge needs `criteria`, or `autorubric: true` to take them from the data"
    if judge.reasons and not judge.autorubric:
        yield "judge.reasons is for AutoRubric data; name a `reason` column in each criterion"
    if judge.shuffle_options and not (judge.autorubric or any(x.options for x in judge.criteria)):
        yield "judge.shuffle_options needs a criterion with options"
    if judge.calls == "all-in-one" and not study.generation:
        yield "judge.calls: all-in-one needs written replies; add `generation: {}`"
    if judge.calls == "all-in-one" and study.examples.select == "balanced":
        yield "whole rows can't be balanced on every criterion; use examples.select: coverage"
    if any(each.model for each in judge.panel) and not study.model.hosted:
        yield "judges with models of their own need model.hosted: true"


def _generation(study: StudyConfig) -> Iterator[str]:
    if study.model.adapter_revision and not study.model.adapter:
        yield "model.adapter_revision needs model.adapter"
    if study.model.hosted:
        local = "revision", "adapter", "dtype", "attention", "max_tokens", "bos", "sha256"
        unused = _given(study.model, *local) + _given(study.examples, "block_tokens")
        if unused := unused + _given(study.items, "overlong"):
            yield f"a hosted model has no files or tokenizer here, so remove {', '.join(unused)}"
        if not (study.prompt.chat and study.generation):
            yield "a hosted model writes replies to messages; remove prompt.chat: false"
    if not study.generation:
        return
    generation = study.generation
    if generation.filter and not study.task:
        yield "generation.filter names a filter of an lm-eval `task`; here, use generation.extract"
    if study.task and (generation.extract or generation.match or generation.repairs):
        yield "a `task` reads each reply once, by its own filter; remove extract, match and repairs"
    unused = _given(study, "probes")
    unused += _given(study.scoring, "engine", "verify", "harness_task", "normalize")
    if unused:
        yield f"`generation` computes no likelihoods, so remove {', '.join(unused)}"
    if study.model.hosted and study.generation.seed:
        yield "generation.seed is for local models; an endpoint gets identical requests"
    if study.is_free_text and study.examples.select == "balanced":
        yield "examples.select: balanced needs prompt.choices; use random"


def _probes(study: StudyConfig) -> Iterator[str]:
    for kind, keys in (
        ("pool", ["pool_rows"]),
        ("generated", ["max_tokens", "temperature", "top_k"]),
    ):
        if kind not in study.probes and (unused := _given(study.probing, *keys)):
            yield f"probing.{unused[0]} needs `{kind}` among the probes"
    if _given(study.probing, "seed") and not {"pool", "generated"} & set(study.probes):
        yield "probing.seed needs `pool` or `generated` among the probes"
    if study.probes and study.examples.per_item:
        yield "probes need examples that all items share; remove probes or examples.per_item"
    if study.task and set(study.probes) - {"pool"}:
        yield "content-free and generated probes need a prompt.template; a `task` can use `pool`"
    if study.prompt.chat and "generated" in study.probes:
        yield "generated probes continue plain text; use `pool` probes with prompt.chat"
    if study.probes and study.prompt.bare_question:
        yield "probes are shown through the template; remove prompt.bare_question"


def _examples(study: StudyConfig) -> Iterator[str]:
    examples = study.examples
    drawing = _given(examples, "select", "block_tokens", "criteria")
    if examples.per_item:
        unused = drawing + _given(examples, "sets", "shots") + _given(study.data, "pool")
        if unused:
            yield f"examples.per_item takes examples from each item, so remove {', '.join(unused)}"
    elif isinstance(examples.sets, dict):
        if drawing:
            yield f"examples.sets names its rows, so remove {', '.join(drawing)}"
        for name, rows in examples.sets.items():
            if examples.shots and max(examples.shots) != len(rows):
                yield (
                    f"examples.sets.{name} names {len(rows)} rows, but examples.shots goes up to "
                    f"{max(examples.shots)}; make them agree or remove examples.shots"
                )
    elif examples.criteria and examples.select != "coverage":
        yield "examples.criteria needs examples.select: coverage"
    if examples.select == "first" and not study.task:
        yield "examples.select: first is for a `task`; here, name the rows in examples.sets"
    if examples.shots and 0 in examples.shots and not study.zero_shot:
        yield "examples.shots has 0, but zero_shot is false; change one of them"
