"""Check and hash every prompt of a plan."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain

from shotorder.data.resources import Resources
from shotorder.data.rows import Item
from shotorder.design.cases import Case, CaseBuilder
from shotorder.design.draw import Draw
from shotorder.errors import InputError, brief
from shotorder.prompts.encoders import Encoder
from shotorder.prompts.tokenizer import Tokenizer
from shotorder.study.values import RowId


def freeze(builder: CaseBuilder, items: list[RowId], probes: list[Item]) -> Case:
    """Fill in the condition's `prompts_sha256` and `context_tokens`. Returns its longest case."""
    encoder, digest, lengths = builder.encoder, hashlib.sha256(), []
    cases = map(builder.case, [*(builder.draw.items[each] for each in items), *probes])
    longest = next(cases)
    for case in chain([longest], cases):
        refuse_overlong(case, encoder)
        digest.update(encoder.fingerprint(case.request))
        if not case.item.is_probe:
            lengths.append(case.request.context_tokens)
        if case.request.length > longest.request.length:
            longest = case
    builder.condition.context_tokens = min(lengths), max(lengths)
    builder.condition.prompts_sha256 = digest.hexdigest()
    return longest


def refuse_overlong(case: Case, encoder: Encoder) -> None:
    if not encoder.fits(case.request):
        reply = f", its reply up to {encoder.reply_tokens:,}" if encoder.reply_tokens else ""
        raise InputError(
            f"The prompt for {case.place} has {case.request.length:,} tokens{reply}, and the "
            f"limit is {encoder.tokenization.max_tokens:,}. Nothing is ever truncated.\n"
            "Lower examples.shots, raise model.max_tokens, or set items.overlong: drop."
        )


def longest_of(builder: CaseBuilder, items: Iterable[Item]) -> Case:
    """It is refused if it doesn't fit."""
    longest = max(map(builder.case, items), key=lambda case: case.request.length)
    refuse_overlong(longest, builder.encoder)
    return longest


def refuse_special_tokens(
    resources: Resources, tokenizer: Tokenizer, drawn: Draw, rubric: str | None
) -> None:
    """A tokenizer reads `<|im_end|>` in a cell as a command, and no longer as text."""
    prompt = resources.study.prompt
    typed = f"{prompt.template}{prompt.answers}{prompt.reply}{resources.study.vary}"
    special = [token for token in tokenizer.special_tokens.values() if token not in typed]
    for kind, identifier, text in _texts(drawn, resources, rubric):
        for token in special:
            if token in text:
                raise InputError(
                    f"The {kind} {brief(identifier)} contains {token!r}, which the model reads "
                    "as a control token.\nRemove it, or set prompt.allow_special_tokens: true."
                )


def _texts(
    drawn: Draw, resources: Resources, rubric: str | None
) -> Iterator[tuple[str, RowId, str]]:
    task, vary = resources.task, resources.study.vary
    varied = resources.template_fields if vary and vary.template else []
    for item in (*drawn.items.values(), *drawn.probes):
        preamble = task.description(item.row) if task else rubric
        cells = [str(item.row.get(name)) for name in [*varied, *resources.message_fields]]
        yield "item", item.id, " ".join([preamble or "", item.question, *item.choices, *cells])
    for example in drawn.examples.values():
        cells = [str(example.row.get(name)) for name in [*varied, *resources.reply_fields]]
        texts = [example.question, example.answer, example.reason or "", *cells]
        yield "example", example.id, " ".join(texts)
