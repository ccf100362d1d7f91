"""Tell from a run's first replies whether the rest are worth asking for, and what would help."""

from collections import Counter
from collections.abc import Sequence

from shotorder import limits
from shotorder.backends.chat_request import THINKING_TOKENS
from shotorder.backends.interface import Reply
from shotorder.design.cases import Case
from shotorder.design.experiment import Experiment
from shotorder.design.schedule import Cells
from shotorder.prompts.thinking import without_thinking
from shotorder.running.suggest_extract import suggest_extracts
from shotorder.store.formats import Answer, Plan
from shotorder.study.values import RowId

# Fewer replies than the least say too little to stop a run.
LEAST_REPLIES, _MOST_REPLIES = 5, 10
_SHOWN_CHARACTERS = 300


def sample_cells(plan: Plan, cells: Cells) -> list[tuple[str, RowId]]:
    """Cells spread over conditions and items. Not zero-shot's, which show no form to copy."""
    calling = [x for x in plan.conditions if cells.get(x.name) and x.is_called]
    names = [each.name for each in calling if each.shots] or [each.name for each in calling]
    picked = [names[n * len(names) // _MOST_REPLIES] for n in range(_MOST_REPLIES) if names]
    return list(dict.fromkeys((x, cells[x][n % len(cells[x])]) for n, x in enumerate(picked)))


def read(experiment: Experiment, case: Case, reply: Reply) -> Answer:
    if reply.failure:
        return Answer(failure=reply.failure)
    return experiment.reader.read(reply.text, case.item, case.condition.criterion)


def excerpt(text: str) -> str:
    """Quoted on one line, with both ends, since an answer stands at one of them."""
    if len(text) <= _SHOWN_CHARACTERS:
        return repr(text)
    half = _SHOWN_CHARACTERS // 2
    return f"{text[:half]!r} ... {text[-half:]!r}"


def diagnosis(experiment: Experiment, sample: Sequence[tuple[Case, Reply]], run: str) -> str | None:
    """What is wrong and what to change, if most of `sample` gave no answer. It quotes a reply."""
    failures = [read(experiment, case, reply).failure for case, reply in sample]
    counts = Counter(filter(None, failures))
    if 2 * counts.total() <= len(sample):
        return None
    [(commonest, _)] = counts.most_common(1)
    alike = [pair for pair, why in zip(sample, failures, strict=True) if why == commonest]
    if commonest == "unparseable":
        finished = [(case, reply.text) for case, reply in sample if not reply.failure]
        remedy = _extract_remedy(suggest_extracts(experiment, finished), run)
    elif commonest == "cut-off":
        remedy = _limit_remedy(experiment, [reply for _, reply in alike])
    else:
        remedy = "Check the prompt and the model, and run the study into a new folder."
    kinds = ", ".join(f"{n} {why}" for why, n in counts.most_common())
    case, reply = alike[0]
    return (
        f"{counts.total()} of the first {len(sample)} replies gave no answer ({kinds}). "
        f"That of {case.place} was:\n  {excerpt(reply.text)}\n{remedy}"
    )


def _extract_remedy(suggestions: list[str], run: str) -> str:
    lines = suggestions or [
        "No `extract` that was tried reads them. Write one, or ask for another form of reply."
    ]
    again = f"Then `shotorder run STUDY --reuse {run}` reads the saved replies again, with no new"
    return "\n".join([*lines, f"{again} call for them."])


def _limit_remedy(experiment: Experiment, cut_off: list[Reply]) -> str:
    now = experiment.plan.study.reply_settings.max_tokens
    is_thinking = any(not (without_thinking(each.text) or "").strip() for each in cut_off)
    wanted = min(max(4 * now, THINKING_TOKENS if is_thinking else 256), limits.GENERATED_TOKENS)
    if context := experiment.encoder.tokenization.max_tokens:
        wanted = min(wanted, context - experiment.longest.request.length)
    if wanted <= now:
        return "There is no room for longer replies. Ask for shorter ones, or use fewer examples."
    cause = "The model seems to spend its tokens on thinking. " if is_thinking else ""
    return f"{cause}Raise generation.max_tokens from {now} to {wanted}, and run into a new folder."
