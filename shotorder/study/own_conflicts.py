"""Rules for the user's own messages and reply form, and for how replies are read."""

import re
from collections.abc import Iterator

from shotorder.study.judge import Judge
from shotorder.study.schema import Message, StudyConfig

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


def own_conflicts(study: StudyConfig) -> Iterator[str]:
    prompt = study.prompt
    if study.task and (prompt.messages or prompt.reply):
        yield "`task` supplies the prompt's text, so remove prompt.messages and prompt.reply"
    if prompt.messages:
        yield from _messages(study)
    reasons = [each.reason for each in study.judge.criteria] if study.judge else []
    if prompt.reply and any([study.examples.reason, *reasons]):
        yield "prompt.reply is an example's whole answer; show the `reason` column there instead"
    if prompt.chat_options and not prompt.chat:
        yield "prompt.chat_options is for a chat template; set prompt.chat: true"
    for name in filter(_NOT_CHAT_OPTIONS.fullmatch, prompt.chat_options or {}):
        yield f"prompt.chat_options can't set {name}, which is no variable of the template's own"
    if study.judge:
        yield from _judge(study, study.judge)
    yield from _generation(study)


def _messages(study: StudyConfig) -> Iterator[str]:
    prompt, turns = study.prompt, study.prompt.messages or []
    places, last = prompt.places, turns[-1]
    if not prompt.chat:
        yield "prompt.messages needs a chat model; remove prompt.chat: false"
    if study.placements:
        yield "prompt.messages says where the examples go, so remove placements"
    if turns.count("examples") + places.count("examples") != 1:
        yield (
            "prompt.messages needs exactly one place for the examples: the entry `examples`, for "
            "turns, or {{examples}} in a content"
        )
    columns = set(places) - {"examples", "item", "instruction", "rubric"}
    if "item" not in places and not columns:
        yield "prompt.messages never shows the item; put {{item}} in a content"
    if columns and study.probes:
        yield "probes have no columns, so prompt.messages can show them only as {{item}}"
    has_instruction = prompt.instruction or (study.vary and study.vary.instruction)
    if bool(has_instruction) != ("instruction" in places):
        yield "with prompt.messages, prompt.instruction and {{instruction}} need each other"
    if "rubric" in places and not study.judge:
        yield "prompt.messages has {{rubric}}, which needs a `judge`"
    if any(isinstance(turn, Message) and _STATEMENT.search(turn.content) for turn in turns):
        yield "prompt.messages is sent as written; {% ... %} belongs in prompt.template"
    if last == "examples" or (last.role != "user" and not study.model.hosted):
        yield "prompt.messages must end with a user's message"


def _judge(study: StudyConfig, judge: Judge) -> Iterator[str]:
    is_shown = study.prompt.shows_rubric
    extracts = [each.extract for each in judge.criteria]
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
    used = [repr(each or shared) for each in extracts]
    if has_one_prompt and not is_read_by_name and (None in extracts or len(set(used)) < len(used)):
        yield "these criteria are asked for in the same words, so each needs its own `extract`"


def _generation(study: StudyConfig) -> Iterator[str]:
    generation = study.generation
    if not generation:
        return
    if generation.match == "number" and not study.is_free_text:
        yield "generation.match: number is for question answering, with no choices or judge"
    if not study.model.hosted and (generation.request or generation.temperature is None):
        yield "generation.request and a null temperature are for a model with hosted: true"
    for field in generation.request or {}:
        if field in _OWN_FIELDS:
            yield f"generation.request can't set {field}; use {_OWN_FIELDS[field]}"
        if field == "stream":
            yield "generation.request can't set stream, since replies are read whole"
        if field == "chat_template_kwargs" and study.prompt.chat_options:
            yield "prompt.chat_options is sent as chat_template_kwargs; keep one of them"
