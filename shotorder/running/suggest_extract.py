"""Find an `extract` that reads replies which the study's own way doesn't."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shotorder.design.cases import Case
from shotorder.design.experiment import Experiment
from shotorder.errors import brief
from shotorder.prompts.extraction import extracted, json_objects
from shotorder.prompts.replies import ReplyReader
from shotorder.prompts.rubric import Rubric
from shotorder.prompts.thinking import without_thinking
from shotorder.study.generation import Generation
from shotorder.study.judge import Criterion

# As a study file has it.
Candidate = str | dict[str, str]

_CUES = "final answer|answer|score|grade|rating|verdict|label|result|category|class"
_MARKS = [r"#### (.+)", r"\\boxed\{(.+)\}", r"\[\[(.+?)\]\]", r"\[RESULT\] *(.+)"]
_MOST_CANDIDATES, _DEEPEST = 60, 4


def suggest_extracts(experiment: Experiment, replies: Sequence[tuple[Case, str]]) -> list[str]:
    """A sentence for the study, or for each criterion, whose replies a candidate mostly reads."""
    judge, sentences = experiment.resources.judge, []
    criteria: Sequence[Criterion | None] = judge.criteria if judge else [None]
    for criterion in criteria:
        name = criterion.name if criterion else None
        own = [x for x in replies if x[0].condition.call or x[0].condition.criterion == name]
        if found := _best(experiment, own, name):
            candidate, count, example = found
            is_own = criterion and (criterion.extract or len(criteria) > 1)
            place = f"In the criterion {brief(name)}" if is_own else "Under `generation`"
            sentences.append(
                f"{place}, this reads {count} of {len(own)}, taking {brief(example)} from the "
                f"first:\n  extract: {_as_yaml(candidate)}"
            )
    return sentences


def _best(
    experiment: Experiment, replies: Sequence[tuple[Case, str]], criterion: str | None
) -> tuple[Candidate, int, str | None] | None:
    """The candidate, how many replies it reads, and what it takes from the first of them."""
    texts = [without_thinking(text) or "" for _, text in replies]
    cues = "|".join([re.escape(criterion), _CUES]) if criterion else _CUES
    found = []
    for candidate in _candidates(texts, cues):
        settings = Generation.model_validate({"extract": candidate})
        reader = _reader(experiment, settings, criterion)
        answers = [reader.read(text, case.item, criterion) for case, text in replies]
        read = [text for text, each in zip(texts, answers, strict=True) if not each.failure]
        right = sum(bool(each.correct) for each in answers)
        path = candidate.get("json") if isinstance(candidate, dict) else candidate
        is_named = path is None or bool(re.search(cues, path, re.IGNORECASE))
        # Any line is a free-text answer, so there a line or a key must also be right sometimes.
        is_credible = is_named or right or not experiment.plan.study.is_free_text
        if 2 * len(read) > len(replies) and is_credible and settings.extract:
            is_about = bool(criterion and criterion.casefold() in str(candidate).casefold())
            result = candidate, len(read), extracted(read[0], settings.extract)
            found.append(((is_about, is_named, right, len(read)), result))
    return max(found, key=lambda each: each[0])[1] if found else None


def _candidates(texts: list[str], cues: str) -> list[Candidate]:
    """The most exact come first, and win a tie."""
    paths = [path for text in texts for each in json_objects(text)[0] for path in _paths(each, [])]
    patterns = list(_MARKS)
    for text in texts:
        patterns += [f"<{x}>\\s*(.+?)\\s*</{x}>" for x in re.findall(f"(?i)<({cues})>", text)]
        for cue, link in re.findall(rf"(?i)\b({cues})(\**:| is\b)", text):
            lead = re.escape(cue + link).replace("\\ ", " ")
            patterns += [rf"{lead}[:*\s]*(.+)", rf"{lead}[:*\s]*([^\s,;]+)"]
    return [
        *({"json": path} for path in list(dict.fromkeys(filter(None, paths)))[:_MOST_CANDIDATES]),
        *({"regex": pattern} for pattern in list(dict.fromkeys(patterns))[:_MOST_CANDIDATES]),
        "last-line",
        "first-line",
    ]


def _paths(value: Any, steps: list[str]) -> Iterator[str]:
    if not isinstance(value, dict):
        yield ".".join(steps)
    elif len(steps) < _DEEPEST:
        for key, each in value.items():
            yield from _paths(each, [*steps, key])


def _reader(experiment: Experiment, tried: Generation, criterion: str | None) -> ReplyReader:
    """The study's reader with the `extract` of `tried`, for one criterion alone."""
    resources, encoder = experiment.resources, experiment.encoder
    settings = resources.study.reply_settings.model_copy(update={"extract": tried.extract})
    changes: dict[str, Any] = {"generation": settings}
    if judge := resources.judge:
        own = [
            x.model_copy(update={"extract": None}) for x in judge.criteria if x.name == criterion
        ]
        changes["judge"] = judge.model_copy(update={"criteria": own, "autorubric": False})
    changed = replace(resources, study=resources.study.model_copy(update=changes))
    return ReplyReader(changed, Rubric(changed, encoder.rubric_wording) if judge else None)


def _as_yaml(candidate: Candidate) -> str:
    if isinstance(candidate, str):
        return candidate
    [(kind, text)] = candidate.items()
    if kind == "regex":
        return "{regex: '" + text.replace("'", "''") + "'}"
    return f"{{json: {text if re.fullmatch(r'[A-Za-z_][A-Za-z_.]*', text) else json.dumps(text)}}}"
