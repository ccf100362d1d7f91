"""Rules that span several keys of a study. No key is accepted and then ignored."""

import re
from collections.abc import Iterator
from typing import Any

from shotorder.errors import brief, suggest
from shotorder.study.designs import move_in
from shotorder.study.judge import Judge
from shotorder.study.schema import TOOLS, Message, StudyConfig, Vary

_STATEMENT = re.compile(r"\{%-?\s*(if|for|set)\b")
# Arguments of Transformers' own, which a chat template never sees.
_NOT_CHAT_OPTIONS = re.compile(
    "messages|conversation|chat_template|add_generation_prompt|continue_final_message|tokenize"
    r"|tokenizer_kwargs|padding|truncation|max_length|return_\w+"
)
# Fields of a request that the study decides, and the key that does.
_OWN_FIELDS = {
    "model": "model.id",
    "messages": "prompt.messages",
    "n": "generation.repeats",
    "best_of": "generation.repeats",
    "temperature": "generation.temperature",
    "max_tokens": "generation.max_tokens",
    "max_completion_tokens": "generation.max_tokens with generation.limit_field",
}
_JINJA = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)
# Not the start of a TeX command such as \neq.
_UNREAD_BREAK = re.compile(r"\\n(?![a-z])")


def _custom_prompt_conflicts(study: StudyConfig) -> Iterator[str]:
    prompt = study.prompt
    if study.task and (prompt.messages or prompt.reply):
        yield "`task` supplies the prompt's text, so remove prompt.messages and prompt.reply"
    if prompt.messages:
        yield from _messages(study)
    reasons = [criterion.reason for criterion in study.judge.criteria] if study.judge else []
    if prompt.reply and any([study.examples.reason, *reasons]):
        yield "prompt.reply is an example's whole answer; show the `reason` column there instead"
    if prompt.chat_options and not prompt.chat:
        yield "prompt.chat_options is for a chat template; set prompt.chat: true"
    for name in filter(_NOT_CHAT_OPTIONS.fullmatch, prompt.chat_options or {}):
        yield f"prompt.chat_options can't set {name}, which is no variable of the template's own"
    if study.judge:
        yield from _judge_replies(study, study.judge)
    yield from _reply_settings(study)


def _messages(study: StudyConfig) -> Iterator[str]:
    prompt, turns = study.prompt, study.prompt.messages or []
    placeholders, last = prompt.placeholders, turns[-1]
    if not prompt.chat:
        yield "prompt.messages needs a chat model; remove prompt.chat: false"
    if study.placements:
        yield "prompt.messages says where the examples go, so remove placements"
    if turns.count("examples") + placeholders.count("examples") not in (1, study.has_examples):
        yield (
            "prompt.messages needs exactly one place for the examples: the entry `examples`, for "
            "turns, or {{examples}} in a content"
        )
    columns = set(placeholders) - {"examples", "item", "instruction", "rubric"}
    if "item" not in placeholders and not columns:
        yield "prompt.messages never shows the item; put {{item}} in a content"
    if columns and study.probes:
        yield "probes have no columns, so prompt.messages can show them only as {{item}}"
    has_instruction = prompt.instruction or (study.vary and study.vary.instruction)
    if bool(has_instruction) != ("instruction" in placeholders):
        yield "with prompt.messages, prompt.instruction and {{instruction}} need each other"
    if "rubric" in placeholders and not study.judge:
        yield "prompt.messages has {{rubric}}, which needs a `judge`"
    if any(isinstance(turn, Message) and _STATEMENT.search(turn.text) for turn in turns):
        yield "prompt.messages is sent as written; {% ... %} belongs in prompt.template"
    if last == "examples" or (last.role != "user" and not study.model.hosted):
        yield "prompt.messages must end with a user's message"


def _judge_replies(study: StudyConfig, judge: Judge) -> Iterator[str]:
    is_shown = study.prompt.shows_rubric
    extracts = [criterion.extract for criterion in judge.criteria]
    if any(extracts) and not study.generation:
        yield "a criterion's `extract` reads written replies; add `generation: {}`"
    for criterion in judge.criteria:
        if is_shown and not criterion.requirement:
            yield f"the criterion {criterion.name!r} needs a requirement, which the judge is shown"
        if not (is_shown or study.generation or criterion.scale or criterion.options):
            yield (
                f"the criterion {criterion.name!r} needs the words to score, as in "
                "options: {PASS: 1, FAIL: 0}"
            )
    if not is_shown and (judge.guidelines or judge.autorubric or judge.shuffle_options):
        yield "judge.guidelines, autorubric and shuffle_options need {{rubric}} in prompt.messages"
    if len(extracts) < 2:
        return
    shared = study.generation.extract if study.generation else None
    has_one_prompt = judge.calls == "all-in-one" or not is_shown
    is_read_by_name = judge.calls == "all-in-one" and not shared and not any(extracts)
    used = [repr(extract or shared) for extract in extracts]
    if has_one_prompt and not is_read_by_name and (None in extracts or len(set(used)) < len(used)):
        yield "these criteria are asked for in the same words, so each needs its own `extract`"


def _reply_settings(study: StudyConfig) -> Iterator[str]:
    generation = study.generation
    if not generation:
        return
    if generation.match not in (None, "text") and not study.is_free_text:
        yield (
            f"generation.match: {generation.match} is for question answering, with no choices or "
            "judge"
        )
    if generation.noise_control and not study.replies_may_vary:
        yield "generation.noise_control is for a hosted model, or a temperature above 0"
    if study.prompt.answer_end is not None:
        yield "prompt.answer_end is for likelihoods, and `generation` computes none"
    if not study.model.hosted and (generation.request or generation.temperature is None):
        yield "generation.request and a null temperature are for a model with hosted: true"
    for field in generation.request or {}:
        if field in _OWN_FIELDS:
            yield f"generation.request can't set {field}; use {_OWN_FIELDS[field]}"
        if field == "stream":
            yield "generation.request can't set stream, since replies are read whole"
        if field == "chat_template_kwargs" and study.prompt.chat_options:
            yield "prompt.chat_options is sent as chat_template_kwargs; keep one of them"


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


def _vary_conflicts(study: StudyConfig) -> Iterator[str]:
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
    if vary.move_all_options and not vary.option_order:
        yield "vary.move_all_options needs vary.option_order"
    if vary.choices:
        yield from _label_words(study, vary.choices)
    if study.judge and (vary.option_order or vary.choices):
        yield from _varied_judge(study, vary)


def _lists(study: StudyConfig) -> Iterator[str]:
    prompt, varied, settings = study.prompt, study.varied_lists, study.reply_settings
    given = {"vary.order": varied, "prompt.lists": prompt.lists, "prompt.tools": prompt.tools}
    key = next((key for key, value in given.items() if value), None)
    if key and study.task:
        yield f"a `task` has a prompt of its own, so remove {key}; vary.option_order moves options"
    others = _given(study, "probes") + _given(study.scoring, "harness_task")
    if key and (others := others + _given(prompt, "bare_question")):
        yield f"{others[0]} can't follow {key}; remove one of them"
    if "option_order" in varied:
        yield "vary.order can't have a list called `option`; rename it"
    for name in prompt.lists or {}:
        if (source := prompt.in_prompt(name)) and name not in varied.values():
            yield f"prompt.lists.{name} has no effect unless vary.order gives it orders"
        if source and source.turns and (study.has_examples or not prompt.chat):
            yield f"prompt.lists.{name}: `turns` is for messages that hold their own examples"
        if prompt.logged and not source:
            yield f"prompt.lists.{name}: a logged request has no template to show these texts"
    if prompt.tools and not prompt.chat:
        yield "prompt.tools needs a chat model; remove prompt.chat: false"
    if prompt.tools and TOOLS in {*(settings.request or {}), *(prompt.chat_options or {})}:
        yield "prompt.tools is sent as `tools`, so remove the other key of that name"
    if settings.match == "tool-call" and not prompt.tools_column:
        yield "generation.match: tool-call needs prompt.tools"
    if settings.match == "reply" and study.data.label:
        yield "generation.match: reply compares replies with each other; remove it or data.label"
    if study.asks_for_ranking and len(varied) != 1:
        yield "generation.match: ranking needs one list under vary.order, which is the one ranked"
    if study.asks_for_ranking and study.has_examples and not prompt.reply:
        yield "the examples of a ranking need prompt.reply, to show how a ranking is written"


def _logged(study: StudyConfig) -> Iterator[str]:
    prompt = study.prompt
    if not prompt.logged:
        return
    if not study.model.hosted:
        yield "prompt.logged needs model.hosted: true, or model.python"
    unused = _given(study, "task", "judge") + _given(study.data, "pool")
    unused += _given(study.examples, "per_item")
    unused += _given(prompt, "template", "messages", "instruction", "options", "tools", "reply")
    unused += _given(study.reply_settings, "temperature")
    unused += _given(study.vary or Vary(), "swap", "choices", "template", "instruction")
    if unused:
        yield f"a logged request is sent as it is, so remove {', '.join(unused)}"
    for name in study.varied_lists.values():
        if name != TOOLS and not prompt.in_prompt(name):
            yield f"vary.order.{name}: a logged request has only `tools` and those of prompt.lists"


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


def _varied_judge(study: StudyConfig, vary: Vary) -> Iterator[str]:
    judge = study.judge
    if judge and judge.calls == "all-in-one":
        yield "vary.option_order and vary.choices need judge.calls: per-criterion"
    if judge and vary.option_order and judge.shuffle_options:
        yield "vary.option_order orders the options, so remove judge.shuffle_options"
    if vary.option_order and not study.prompt.shows_rubric:
        yield "vary.option_order moves the rubric's options; put {{rubric}} in prompt.messages"


def _given(section: Any, *keys: str) -> list[str]:
    fields = type(section).model_fields
    return [key for key in keys if getattr(section, key) != fields[key].default]


def conflicts(study: StudyConfig) -> Iterator[str]:
    yield from _vary_conflicts(study)
    yield from _logged(study)
    yield from _lists(study)
    yield from _judge(study)
    yield from _generation(study)
    yield from _sources(study)
    yield from _examples(study)
    yield from _probes(study)
    yield from _custom_prompt_conflicts(study)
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


def _always_instructs(study: StudyConfig) -> bool:
    levels = (study.vary or Vary()).instruction
    return all(levels.values()) if levels else bool(study.prompt.instruction)


def _sources(study: StudyConfig) -> Iterator[str]:
    data, prompt = study.data, study.prompt
    if study.task:
        taken = _given(prompt, "template", "choices", "answer_separator", "example_separator")
        taken += _given(prompt, "answer_end")
        taken += _given(prompt, "bare_question") + _given(
            data, "label", "label_kind", "encoding", "quotes", "header"
        )
        taken += _given(study.examples, "per_item") + _given(study.scoring, "harness_task")
        if taken:
            yield f"`task` supplies the rows and their text, so remove {', '.join(taken)}"
        return
    needed = {"data.items": data.items, "data.label": data.label, "prompt.choices": prompt.choices}
    has_own_text = (prompt.messages or study.shows_whole_row) and not study.shows_item
    if not (study.examples.per_item or prompt.logged or has_own_text):
        needed["prompt.template"] = prompt.template
    if study.judge or study.generation:
        del needed["prompt.choices"]
    # Only examples need a label.
    if study.judge or not data.pool:
        del needed["data.label"]
    if study.judge and study.judge.autorubric:
        needed.pop("prompt.template", None)
    for key, value in needed.items():
        if not value:
            yield f"{key} is missing; add it, or name an lm-eval `task`"
    unused = _given(study, "examples", "orders", "placements", "zero_shot") + _given(data, "split")
    unused += [f"{kind} probes" for kind in study.probes if kind != "content-free"]
    if unused and not study.has_examples:
        yield f"data.pool is missing, so there are no examples. Add it, or remove {unused[0]}"
    if not data.hub and (unused := _given(data, "config", "revision")):
        yield f"data.{unused[0]} is for hub data sets; add data.hub or remove it"


def _judge(study: StudyConfig) -> Iterator[str]:
    judge = study.judge
    if not judge:
        for name in (study.gate.model_fields_set if study.gate else set()) - {"flips"}:
            yield f"gate.{name} is a limit for a `judge`; add one, or remove it"
        return
    names = [criterion.name for criterion in judge.criteria]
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
    if judge.autorubric and study.data.group:
        yield "AutoRubric data has no column for data.group; remove it"
    if judge.reasons and not judge.autorubric:
        yield "judge.reasons is for AutoRubric data; name a `reason` column in each criterion"
    if judge.shuffle_options and not (
        judge.autorubric or any(criterion.options for criterion in judge.criteria)
    ):
        yield "judge.shuffle_options needs a criterion with options"
    if judge.calls == "all-in-one" and not study.generation:
        yield "judge.calls: all-in-one needs written replies; add `generation: {}`"
    if judge.calls == "all-in-one" and study.examples.select == "balanced":
        yield "whole rows can't be balanced on every criterion; use examples.select: coverage"
    if any(panellist.model for panellist in judge.panel) and not study.model.hosted:
        yield "judges with models of their own need model.hosted: true"


def _generation(study: StudyConfig) -> Iterator[str]:
    if study.model.adapter_revision and not study.model.adapter:
        yield "model.adapter_revision needs model.adapter"
    if study.model.price and (study.model.python or not study.model.hosted):
        yield "model.price is for a model behind an endpoint; remove it"
    if study.model.python:
        unused = _given(study.reply_settings, "temperature", "request", "limit_field")
        if (
            unused := unused
            + _given(study.prompt, "chat_options")
            + ["hosted"] * (not study.model.hosted)
        ):
            yield f"model.python makes its own calls, so remove {', '.join(unused)}"
    if study.model.hosted:
        local = "revision", "adapter", "dtype", "attention", "max_tokens", "bos"
        unused = _given(study.model, *local) + _given(study.examples, "block_tokens")
        unused += [] if study.model.python else _given(study.model, "sha256")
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
    if study.is_free_text and study.items.stratify:
        yield "items.stratify needs classes, and these answers are free text"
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
    if study.probes and study.examples.differ_by_item:
        yield "probes need examples that all items share, and here each item has its own"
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
    if examples.are_retrieved and (examples.sets not in (None, 1) or examples.block_tokens):
        yield "examples.select: nearest gives each item one set; remove sets and block_tokens"
    if examples.retriever and not examples.are_retrieved:
        yield "examples.retriever needs examples.select: nearest"
    if move_in(study.orders) and not examples.differ_by_item:
        yield "all items share the examples, so no column can `move` one; use orders: move-last"
    if examples.select == "first" and not study.task:
        yield "examples.select: first is for a `task`; here, name the rows in examples.sets"
    if examples.shots and 0 in examples.shots and not study.zero_shot:
        yield "examples.shots has 0, but zero_shot is false; change one of them"
