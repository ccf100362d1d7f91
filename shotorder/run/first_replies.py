"""Tell from a run's first replies whether the rest are worth asking for, and what would help."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from shotorder import limits
from shotorder.backends.chat_request import THINKING_TOKENS
from shotorder.backends.interface import Reply
from shotorder.errors import brief
from shotorder.hashing import sha256_text
from shotorder.plan.experiment import Case, Experiment
from shotorder.plan.lists import may_be_numbered
from shotorder.plan.schedule import Cells
from shotorder.prompt.rubric import Rubric
from shotorder.prompt.thinking import without_thinking
from shotorder.run.reply_log import CallKey, ReplyLog
from shotorder.score.entries import has_call_mark, positions_in
from shotorder.score.extraction import extracted, lines_of
from shotorder.score.metrics import as_number, as_text
from shotorder.score.objects import json_objects
from shotorder.score.replies import ReplyReader
from shotorder.store.folder import ERRORS, REPLIES, RunFolder
from shotorder.store.formats import (
    METRIC_FAILED,
    MODEL_FAILED,
    Answer,
    Condition,
    Plan,
    WrittenRecord,
)
from shotorder.store.results import planned_records
from shotorder.study.generation import Finder, Generation
from shotorder.study.judge import Criterion
from shotorder.study.values import RowId

# As a study file has it.
Candidate = str | dict[str, str]
_CUES = "final answer|answer|score|grade|rating|verdict|label|result|category|class"
_MARKS = [r"#### (.+)", r"\\boxed\{(.+)\}", r"\[\[(.+?)\]\]", r"\[RESULT\] *(.+)"]
_MOST_CANDIDATES, _DEEPEST = 60, 4
# Fewer replies than the least say too little to stop a run.
LEAST_REPLIES, _MOST_REPLIES = 5, 10
_SHOWN_CHARACTERS = 300
_MOST_SHOWN = 6


def _suggest_extracts(experiment: Experiment, replies: Sequence[tuple[Case, str]]) -> list[str]:
    """A sentence for the study, or for each criterion, whose replies a candidate mostly reads."""
    judge, sentences = experiment.dataset.judge, []
    criteria: Sequence[Criterion | None] = judge.criteria if judge else [None]
    for criterion in criteria:
        name = criterion.name if criterion else None
        unread = [
            reply
            for reply in replies
            if reply[0].condition.call or reply[0].condition.criterion == name
        ]
        if best := _best(experiment, unread, name):
            candidate, count, example = best
            is_own = criterion and (criterion.extract or len(criteria) > 1)
            section = f"In the criterion {brief(name)}" if is_own else "Under `generation`"
            sentences.append(
                f"{section}, this reads {count} of {len(unread)}, taking {brief(example)} from the "
                f"first:\n  extract: {_as_yaml(candidate)}"
            )
    return sentences


def _best(
    experiment: Experiment, replies: Sequence[tuple[Case, str]], criterion: str | None
) -> tuple[Candidate, int, str | None] | None:
    """The candidate, how many replies it reads, and what it takes from the first of them."""
    texts = [without_thinking(text) or "" for _, text in replies]
    cues = "|".join([re.escape(criterion), _CUES]) if criterion else _CUES
    ranked = []
    for candidate in [*_with_take(experiment, criterion), *_candidates(texts, cues)]:
        settings = Generation.model_validate({"extract": candidate})
        reader = _reader(experiment, settings, criterion)
        answers = [reader.read(text, case.item, criterion) for case, text in replies]
        read = [text for text, answer in zip(texts, answers, strict=True) if not answer.failure]
        right = sum(bool(answer.correct) for answer in answers)
        path = candidate.get("json") if isinstance(candidate, dict) else candidate
        is_named = path is None or bool(re.search(cues, path, re.IGNORECASE))
        # Any line is a free-text answer, so there a line or a key must also be right sometimes.
        is_credible = is_named or right or not experiment.plan.study.is_free_text
        if 2 * len(read) > len(replies) and is_credible and settings.extract:
            is_about = bool(criterion and criterion.casefold() in str(candidate).casefold())
            result = candidate, len(read), extracted(read[0], settings.extract)
            ranked.append(((is_about, is_named, right, len(read)), result))
    return max(ranked, key=lambda entry: entry[0])[1] if ranked else None


def _with_take(experiment: Experiment, criterion: str | None) -> list[Candidate]:
    """The study's own regex, for replies in which it has matches that differ."""
    criteria = experiment.dataset.judge.criteria if experiment.dataset.judge else []
    extract = next((x.extract for x in criteria if x.name == criterion), None)
    extract = extract or experiment.plan.study.reply_settings.extract
    if not (isinstance(extract, Finder) and extract.regex):
        return []
    return [{"regex": extract.regex, "take": take} for take in ("last", "first")]


def _candidates(texts: list[str], cues: str) -> list[Candidate]:
    """The most exact come first, and win a tie."""
    paths = [
        path
        for text in texts
        for document in json_objects(text)[0]
        for path in _paths(document, [])
    ]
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
        for key, inner in value.items():
            yield from _paths(inner, [*steps, key])


def _reader(experiment: Experiment, tried: Generation, criterion: str | None) -> ReplyReader:
    """The study's reader with the `extract` of `tried`, for one criterion alone."""
    dataset, encoder = experiment.dataset, experiment.encoder
    settings = dataset.study.reply_settings.model_copy(update={"extract": tried.extract})
    changes: dict[str, Any] = {"generation": settings}
    if judge := dataset.judge:
        criteria = [
            x.model_copy(update={"extract": None}) for x in judge.criteria if x.name == criterion
        ]
        changes["judge"] = judge.model_copy(update={"criteria": criteria, "autorubric": False})
    changed = replace(dataset, study=dataset.study.model_copy(update=changes))
    return ReplyReader(changed, Rubric(changed, encoder.rubric_wording) if judge else None)


def _as_yaml(candidate: Candidate) -> str:
    if isinstance(candidate, str):
        return candidate
    if "regex" in candidate:
        take = f", take: {candidate['take']}" if "take" in candidate else ""
        return "{regex: '" + candidate["regex"].replace("'", "''") + f"'{take}}}"
    text = candidate["json"]
    return f"{{json: {text if re.fullmatch(r'[A-Za-z_][A-Za-z_.]*', text) else json.dumps(text)}}}"


def sample_cells(plan: Plan, cells: Cells) -> list[tuple[str, RowId]]:
    """Cells spread over conditions and items. Not zero-shot's, which show no form to copy."""
    calling = [
        condition
        for condition in plan.conditions
        if cells.get(condition.name) and condition.is_called
    ]
    names = [condition.name for condition in calling if condition.shots] or [
        condition.name for condition in calling
    ]
    picked = [names[n * len(names) // _MOST_REPLIES] for n in range(_MOST_REPLIES) if names]
    return list(dict.fromkeys((x, cells[x][n % len(cells[x])]) for n, x in enumerate(picked)))


def read(experiment: Experiment, case: Case, reply: Reply) -> Answer:
    if reply.failure:
        return Answer(failure=reply.failure)
    return experiment.reader.read(reply.text, case.item, case.condition.criterion)


def names_positions(experiment: Experiment, case: Case, reply: Reply) -> bool:
    """Whether a reply that is compared as it stands could be positions in a numbered list."""
    study, settings = experiment.plan.study, experiment.plan.study.reply_settings
    if (
        reply.failure
        or case.item.accepted
        or settings.match not in (None, "reply")
        or not study.is_free_text
    ):
        return False
    lengths = experiment.draw.profile.lengths
    numbered = [
        x[case.item.id] for f, x in lengths.items() if may_be_numbered(experiment.dataset, f)
    ]
    text = without_thinking(reply.text) or ""
    text = (extracted(text, settings.extract) or "") if settings.extract else text
    positions = positions_in(text.strip()) if numbered else None
    return bool(positions) and max(positions or []) <= max(numbered)


def excerpt(text: str) -> str:
    """Quoted on one line, with both ends, since an answer stands at one of them."""
    if len(text) <= _SHOWN_CHARACTERS:
        return repr(text)
    half = _SHOWN_CHARACTERS // 2
    return f"{text[:half]!r} ... {text[-half:]!r}"


def diagnosis(experiment: Experiment, sample: Sequence[tuple[Case, Reply]], run: str) -> str | None:
    """What is wrong and what to change, if most of `sample` gave no answer. It quotes a reply."""
    numbers = [reply for case, reply in sample if names_positions(experiment, case, reply)]
    if 2 * len(numbers) > len(sample):
        return (
            f"Most replies are numbers, such as {excerpt(numbers[0].text)}, and the list's "
            "entries may be numbered. Another order would then change a reply that means the "
            "same.\nIf the numbers name entries, set generation.match: ranking. If not, set it to "
            f"text. Then `shotorder run STUDY --reuse {run}` reads the saved replies again."
        )
    failures = [read(experiment, case, reply).failure for case, reply in sample]
    counts = Counter(filter(None, failures))
    if 2 * counts.total() <= len(sample):
        return None
    [(commonest, _)] = counts.most_common(1)
    alike = [pair for pair, why in zip(sample, failures, strict=True) if why == commonest]
    if commonest in (MODEL_FAILED, METRIC_FAILED):
        return (
            f"The Python function failed for {len(alike)} of the first {len(sample)} replies. "
            f"Its exceptions are in {ERRORS}, in the private folder beside {run}. Mend it, and run "
            "the study into a new folder."
        )
    if commonest == "unparseable":
        finished = [(case, reply.text) for case, reply in sample if not reply.failure]
        remedy = _extract_remedy(_suggest_extracts(experiment, finished), run)
    elif commonest == "cut-off":
        remedy = _limit_remedy(experiment, [reply for _, reply in alike])
    else:
        remedy = "Check the prompt and the model, and run the study into a new folder."
    kinds = ", ".join(f"{n} {why}" for why, n in counts.most_common())
    case, reply = alike[0]
    return (
        f"{counts.total()} of the first {len(sample)} replies gave no answer ({kinds}). "
        f"That of {case.location} was:\n  {excerpt(reply.text)}\n{remedy}"
    )


def _extract_remedy(suggestions: list[str], run: str) -> str:
    lines = suggestions or [
        "No `extract` that was tried reads them. Write one, or ask for another form of reply."
    ]
    again = f"Then `shotorder run STUDY --reuse {run}` reads the saved replies again, with no new"
    return "\n".join([*lines, f"{again} call for them."])


def _limit_remedy(experiment: Experiment, cut_off: list[Reply]) -> str:
    now = experiment.plan.study.reply_settings.max_tokens
    is_thinking = any(not (without_thinking(reply.text) or "").strip() for reply in cut_off)
    wanted = min(max(4 * now, THINKING_TOKENS if is_thinking else 256), limits.GENERATED_TOKENS)
    if context := experiment.encoder.tokenization.max_tokens:
        wanted = min(wanted, context - experiment.longest.request.length)
    if wanted <= now:
        return "There is no room for longer replies. Ask for shorter ones, or use fewer examples."
    cause = "The model seems to spend its tokens on thinking. " if is_thinking else ""
    return f"{cause}Raise generation.max_tokens from {now} to {wanted}, and run into a new folder."


@dataclass(frozen=True)
class ShownReply:
    location: str
    text: str
    reading: str


def smoke_replies(folder: RunFolder) -> Iterator[ShownReply]:
    """The first reply of the first few records, and the last if there were repairs."""
    plan, private = folder.plan(), folder.manifest().private_folder
    if not private or plan.record_kind != "written":
        return
    saved = ReplyLog(folder.path / private / REPLIES).saved
    asked = (
        (plan.conditions[row], record)
        for (row, _), record in planned_records(folder, plan)
        if isinstance(record, WrittenRecord) and record.answers[0].reply_sha256
    )
    for condition, record in islice(asked, _MOST_SHOWN):
        answer, call = record.answers[0], condition.call or condition.name
        last = len(answer.reply_sha256) - 1
        for attempt in sorted({0, last}):
            if reply := saved.get(CallKey(call, record.item, 0, attempt)):
                reading = "no answer, so it was asked again"
                if attempt == last:
                    reading = _reading(plan, condition, answer, reply.text)
                repair = f", repair {attempt}" if attempt else ""
                location = f"{condition.name}, item {record.item}{repair}"
                text = "none" if reply.failure == MODEL_FAILED else excerpt(reply.text)
                yield ShownReply(location, text, reading)


def _reading(plan: Plan, condition: Condition, answer: Answer, reply: str) -> str:
    if answer.failure:
        return f"no answer ({answer.failure})"
    mark = {None: "", True: " (right)", False: " (wrong)"}[answer.correct]
    if grades := plan.grades(condition):
        return grades.answers[answer.prediction or 0] + mark
    # A record has only the hash of its answer, which is one of these.
    text, settings = without_thinking(reply) or "", plan.study.reply_settings
    if settings.extract:
        text = extracted(text, settings.extract) or ""
    texts = [form(line) or "" for line in lines_of(text) for form in (as_number, as_text)]
    if settings.match in ("reply", "tool-call"):
        return (
            ("its tool calls" if has_call_mark(text) else "its text, with no call") + mark
            if plan.study.answered_list
            else "the whole reply"
        )
    if isinstance(plan.study.prompt.choices, list):
        texts += plan.study.prompt.choices
    for each in texts:
        if sha256_text(each) == answer.answer_sha256:
            return excerpt(each) + mark
    return ("an answer" if answer.prediction is None else f"choice {answer.prediction + 1}") + mark
