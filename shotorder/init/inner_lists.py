"""Find the lists in a sample of finished prompts. What is found refers to them, and has no text."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from shotorder.data.messages import Messages, count_instructions, exchanges, text_of
from shotorder.prompt.inner_lists import Span, blocks_of, matched_spans
from shotorder.study.schema import PromptList

_TAG = re.compile(r"</([A-Za-z][\w-]{0,30})>")
_MOST_TAGS, _MOST_BLOCKS, _MOST_FIELDS = 8, 5, 4
# A line such as "Example 2:" stays in place above its entry.
_HEADING = r"(?:^[#* ]*[A-Za-z]+ \d+[:.*]*\s*)?"
_NUMBER = r"(?:[A-Za-z]+ (?:\[\d+\]|\d+(?=[:.]| ?\())[:.]?+|\[\d+\]:?+|\d+[.)](?= ))"
_INDENTED = r"(?:\n[ \t]+\S.*)*"
_FIELD = r"[^\W\d][\w ]{0,24}: +\S.*"
# For each sampled prompt: the block in question, and all the pattern's matches in its message.
Blocks = list[tuple[list[Span], list[Span]]]


@dataclass(frozen=True)
class FoundList:
    name: str
    # What a note calls its entries.
    kind: str
    source: PromptList
    lengths: list[int]
    is_shared: bool

    @property
    def holds_examples(self) -> bool:
        return self.is_shared and self.name.startswith("example")


@dataclass(frozen=True)
class _Form:
    name: str
    kind: str
    pattern: str
    # Whether the blocks are whole lists, so that no entry would be torn apart.
    is_sound: Callable[[Blocks], bool] = lambda _: True


def _numbers(spans: Sequence[Span]) -> list[int]:
    return [int(re.findall(r"\d+", f"-1 {span.lead}")[-1]) for span in spans]


def _counts_up(blocks: Blocks) -> bool:
    for block, spans in blocks:
        numbers, after = _numbers(block), spans[spans.index(block[-1]) + 1 :][:1]
        first = min(numbers[0], 1)
        if numbers != [*range(first, first + len(block))] or _numbers(after) == [numbers[-1] + 1]:
            return False
    return True


def _ends_in_time(blocks: Blocks) -> bool:
    """A last entry that is always longer has swallowed what follows the list."""
    lines = [[span.text.count("\n") for span in block] for block, _ in blocks]
    return _counts_up(blocks) and fmean(x[-1] - fmean(x[:-1]) for x in lines) < 0.5


def _are_examples(blocks: Blocks) -> bool:
    """Examples are the same in every prompt, and all have the same fields, each once."""
    texts = [[span.text for span in block] for block, _ in blocks]
    shapes = {tuple(re.findall("(?m)^[^:]*", entry)) for entry in texts[0]}
    fields = shapes.pop()
    return not shapes and len(set(fields)) == len(fields) and all(x == texts[0] for x in texts)


def _forms(texts: list[str]) -> Iterator[_Form]:
    """Yield the forms of list to try. Of two that overlap, the earlier counts."""
    repeated = (name for text in texts for name, n in Counter(_TAG.findall(text)).items() if n > 1)
    for tag, _ in Counter(repeated).most_common(_MOST_TAGS):
        inside, name = rf"(?:(?!</?{tag}[\s>])[\s\S])+", tag.lower().removesuffix("s") + "s"
        numbered = rf"""<{tag} +[\w-]+=["']?\d+["']?>({inside})</{tag}>"""
        yield _Form(name, f"<{tag}> blocks", numbered, _counts_up)
        yield _Form(name, f"<{tag}> blocks", rf"{_HEADING}(<{tag}(?:\s[^<>]*)?>{inside}</{tag}>)")
    lead = rf"^{_NUMBER}[ \t]*+"
    yield _Form("numbered_entries", "numbered entries", rf"{lead}(.+{_INDENTED})", _counts_up)
    paragraph = rf"{lead}(.+(?:\n(?!{_NUMBER}).*\S.*)*)"
    yield _Form("numbered_entries", "numbered entries", paragraph, _ends_in_time)
    yield _Form("bullets", "bullets", rf"^[-*\u2022] +(.+{_INDENTED})")
    for more in range(1, _MOST_FIELDS):
        pattern = rf"{_HEADING}^({_FIELD}(?:\n{_FIELD}){{{more}}})$"
        yield _Form("examples", "examples", pattern, _are_examples)


class SharedTurns:
    """Takes each prompt, and keeps the opening exchanges that all of them have."""

    def __init__(self) -> None:
        self._shared: list[Messages] | None = None
        # The first prompt's turns, and how far those of the others agree with them at most.
        self._first: Messages = []
        self._agreeing = 0

    def add(self, messages: Messages) -> None:
        given, turns = exchanges(messages), messages[count_instructions(messages) :]
        if self._shared is None:
            self._shared, self._first, self._agreeing = given, turns, len(turns) + 1
        self._shared = self._shared[: _common(self._shared, given)]
        if turns != self._first:
            self._agreeing = min(self._agreeing, _common(self._first, turns))

    def found(self) -> FoundList | None:
        """Where even the next turn is the same, the prompts are stages of one conversation."""
        count, turns = len(self._shared or ()), sum(map(len, self._shared or ()))
        if count < 2 or self._agreeing > turns:
            return None
        return FoundList("examples", "example exchanges", PromptList(turns=count), [count], True)


def _common(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))


def _message_numbers(prompts: list[Messages], turns: FoundList | None) -> list[int]:
    """The instructions and the last message. Others count only if all prompts have one shape."""
    opening, first = max(map(count_instructions, prompts)), prompts[0]
    shapes = {tuple(message["role"] for message in messages) for messages in prompts}
    examples = sum(map(len, exchanges(first)[: turns.source.turns])) if turns else 0
    between = range(opening + examples, len(first) - 1) if len(shapes) == 1 else ()
    # Before an assistant's reply, a user's message is a turn of a conversation.
    inputs = [n + 1 for n in between if first[n]["role"] != "assistant" != first[n + 1]["role"]]
    return [*range(1, opening + 1), *inputs, -1]


def find_lists(prompts: list[Messages], turns: FoundList | None) -> list[FoundList]:
    """A list counts if at least half of the prompts have it."""
    found = [turns] if turns else []
    for number in _message_numbers(prompts, turns):
        position = number - (number > 0)
        texts = [text_of(messages[position]) for messages in prompts if position < len(messages)]
        candidates = [x for form in _forms(texts) for x in _of_form(form, number, prompts)]
        taken: list[tuple[FoundList, dict[int, list[Span]]]] = []
        # The outer of two nested lists is the longer.
        for entry, by_prompt in sorted(candidates, key=lambda x: -_extent(x[1])):
            if not any(_overlap(by_prompt, other) for _, other in taken):
                taken.append((entry, by_prompt))
        taken.sort(key=lambda x: min((spans[0].part, spans[0].start) for spans in x[1].values()))
        found += [entry for entry, _ in taken]
    return found


def _extent(by_prompt: dict[int, list[Span]]) -> int:
    """Count a list's characters, in a way that two forms of one list tie."""
    return sum(len(re.sub("<[^<>]*>", "", x.text)) for spans in by_prompt.values() for x in spans)


def _overlap(ours: dict[int, list[Span]], theirs: dict[int, list[Span]]) -> bool:
    for prompt in ours.keys() & theirs.keys():
        spans = sorted((x.part, x.start, x.end) for x in (*ours[prompt], *theirs[prompt]))
        if any(a[0] == b[0] and b[1] < a[2] for a, b in pairwise(spans)):
            return True
    return False


def _of_form(
    form: _Form, message: int, prompts: list[Messages]
) -> Iterator[tuple[FoundList, dict[int, list[Span]]]]:
    source = PromptList(regex=form.pattern, message=message)
    spans = [matched_spans(source, messages) for messages in prompts]
    blocks = list(map(blocks_of, spans))
    for number in range(_MOST_BLOCKS):
        by_prompt = {
            n: of_prompt[number] for n, of_prompt in enumerate(blocks) if of_prompt[number:]
        }
        if 2 * len(by_prompt) < len(prompts):
            return
        if form.is_sound([(block, spans[n]) for n, block in by_prompt.items()]):
            entries = {tuple(span.text for span in block) for block in by_prompt.values()}
            lengths, is_shared = [*map(len, by_prompt.values())], len(entries) == 1
            block = source.model_copy(update={"block": number + 1})
            yield FoundList(form.name, form.kind, block, lengths, is_shared), by_prompt
