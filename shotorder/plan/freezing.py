"""Check and hash a plan's prompts, and refuse early an item that couldn't be scored later."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from shotorder.data.dataset import Dataset
from shotorder.data.rows import Item
from shotorder.errors import InputError, brief
from shotorder.plan.draw import Draw
from shotorder.plan.experiment import Case, CaseBuilder
from shotorder.prompt.encoding import Encoder
from shotorder.prompt.tokenizer import Tokenizer
from shotorder.store.formats import Condition
from shotorder.study.values import RowId

# How far other neighbours can move the count of tokens where two texts meet.
_TOKENS_PER_JOIN = 8


def freeze(builder: CaseBuilder, items: list[RowId], probes: list[Item]) -> Case:
    """Fill in the condition's `prompts_sha256` and `context_tokens`. Returns its longest case."""
    encoder, digest, lengths = builder.encoder, hashlib.sha256(), []
    cases = map(builder.case, [*(builder.draw.items[item] for item in items), *probes])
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
            f"The prompt for {case.location} has {case.request.length:,} tokens{reply}, and the "
            f"limit is {encoder.tokenization.max_tokens:,}. Nothing is ever truncated.\n"
            "Lower examples.shots, raise model.max_tokens, or set items.overlong: drop."
        )


def longest_of(builder: CaseBuilder, items: Iterable[Item]) -> Case:
    """It is refused if it doesn't fit."""
    longest = max(map(builder.case, items), key=lambda case: case.request.length)
    refuse_overlong(longest, builder.encoder)
    return longest


def refuse_special_tokens(
    dataset: Dataset, tokenizer: Tokenizer, drawn: Draw, rubric: str | None
) -> None:
    """A tokenizer reads `<|im_end|>` in a cell as a command, and no longer as text."""
    prompt = dataset.study.prompt
    typed = f"{prompt.template}{prompt.answers}{prompt.reply}{dataset.study.vary}"
    special = [token for token in tokenizer.special_tokens.values() if token not in typed]
    for kind, identifier, text in _texts(drawn, dataset, rubric):
        for token in special:
            if token in text:
                raise InputError(
                    f"The {kind} {brief(identifier)} contains {token!r}, which the model reads "
                    "as a control token.\nRemove it, or set prompt.allow_special_tokens: true."
                )


def _texts(drawn: Draw, dataset: Dataset, rubric: str | None) -> Iterator[tuple[str, RowId, str]]:
    task, vary = dataset.task, dataset.study.vary
    varied = dataset.template_fields if vary and vary.template else []
    for item in (*drawn.items.values(), *drawn.probes):
        preamble = task.description(item.row) if task else rubric
        cells = [str(item.row.get(name)) for name in [*varied, *dataset.message_fields]]
        yield "item", item.id, " ".join([preamble or "", item.question, *item.choices, *cells])
    for example in drawn.examples.values():
        cells = [str(example.row.get(name)) for name in [*varied, *dataset.reply_fields]]
        texts = [example.question, example.answer, example.reason or "", *cells]
        yield "example", example.id, " ".join(texts)


def refuse_unaskable(
    builders: Sequence[CaseBuilder], items: Sequence[RowId], tokens: Mapping[str, int]
) -> None:
    """`tokens` has each condition's context length, all measured on the same items."""
    for builder, case in _longest_cases(builders, items, tokens):
        refuse_overlong(case, builder.encoder)


def overlong_items(
    builders: Sequence[CaseBuilder], items: Sequence[RowId], tokens: Mapping[str, int]
) -> set[RowId]:
    """Find the items that are too long in any condition. An item with another fault is refused."""
    cases = _longest_cases(builders, items, tokens)
    return {case.item.id for builder, case in cases if not builder.encoder.fits(case.request)}


def _longest_cases(
    builders: Sequence[CaseBuilder], items: Sequence[RowId], tokens: Mapping[str, int]
) -> Iterator[tuple[CaseBuilder, Case]]:
    """For each item, the cases that could be too long, up to the first that is."""
    by_kind = defaultdict(list)
    for builder in sorted(builders, key=lambda builder: -tokens[builder.condition.name]):
        by_kind[_kind(builder.condition)].append(builder)
    for longest, *others in by_kind.values():
        encoder, most = longest.encoder, tokens[longest.condition.name]
        limit, drawn = encoder.tokenization.max_tokens, longest.draw
        for item_id in items:
            item = drawn.items.get(item_id) or drawn.reserved[item_id]
            yield longest, (case := longest.case(item))
            room = limit - encoder.reply_tokens - case.request.length
            if not limit or room < 0:
                continue
            margin, seen = _margin(case), {_neighbours(longest.condition, item_id)}
            for builder in others:
                if room + most - tokens[builder.condition.name] > margin:
                    break
                if (neighbours := _neighbours(builder.condition, item_id)) in seen:
                    continue
                seen.add(neighbours)
                yield builder, (case := builder.case(item))
                if not encoder.fits(case.request):
                    break


def _kind(condition: Condition) -> Hashable:
    """Conditions of one kind ask an item with the same texts, though in other orders."""
    additive = {"order", "instruction", "option_order"}
    if condition.item_examples is None:
        additive |= {"set", "shots"}
    levels = frozenset(level for level in condition.levels.items() if level[0] not in additive)
    return condition.judge, condition.criterion, bool(condition.shots), levels


def _neighbours(condition: Condition, item: RowId) -> Hashable:
    """All that can make a condition's extra tokens differ from one item to another."""
    examples = condition.examples_of(item)
    if condition.item_examples is None:
        examples = examples[:1] + examples[-1:]
    return tuple(examples), *map(condition.levels.get, ("instruction", "option_order"))


def _margin(case: Case) -> int:
    joins = 2
    if case.condition.item_examples is not None:
        joins += len(case.examples)
    if "option_order" in case.condition.levels:
        joins += len(case.item.choices)
    return _TOKENS_PER_JOIN * joins
