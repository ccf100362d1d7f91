"""Rebuild any prompt of a plan from its layout and the data, and check the plan's hashes."""

import hashlib
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from shotorder.audit.interpreter import AskedRow, Interpreter, Scope, order_of
from shotorder.audit.log import AuditLog, digest
from shotorder.audit.tokens import RebuiltPrompt, WholeTextTokenizer
from shotorder.data.dataset import Dataset
from shotorder.data.model_files import ModelFiles
from shotorder.data.rows import ExampleRow, Item
from shotorder.store.folder import PLAN
from shotorder.store.formats import Condition, Plan
from shotorder.store.layout import OPTION_ORDER, Layout
from shotorder.study.values import RowId

_KEPT_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class ConditionData:
    """What the data gives one condition's layout."""

    items: Mapping[RowId, Item]
    # By the item's id and the example's.
    example: Callable[[RowId, RowId], ExampleRow]
    rubric: str
    # What the rubric calls each grade.
    grade_names: tuple[str, ...]


class Prompts:
    def __init__(
        self,
        plan: Plan,
        dataset: Dataset,
        files: ModelFiles,
        data: Mapping[str, ConditionData],
        probes: Mapping[RowId, Item],
    ) -> None:
        """`data` is by the condition's name."""
        self.plan, self.dataset, self._data, self._probes = plan, dataset, data, probes
        self.conditions = {condition.name: condition for condition in plan.conditions}
        self.files, self.tokenizer = files, WholeTextTokenizer(files)
        # The questions of the probes that the model wrote, once they have been checked.
        self.generated: dict[str, str] = {}
        # Several checks need each prompt, so the first ones are kept.
        self._kept: dict[tuple[str, RowId], RebuiltPrompt] = {}
        self._kept_characters = 0
        # The shared examples of the condition that was last rebuilt.
        self._latest: tuple[str, list[Scope]] | None = None

    def layout(self, condition: Condition) -> Layout:
        return (self.plan.layouts or [])[condition.layout or 0]

    def item(self, condition: Condition, item: RowId) -> Item:
        return self._data[condition.name].items[item]

    def answers(self, condition: Condition, item: RowId | None) -> list[str]:
        """What the model says for each of an item's answers. None stands for any probe."""
        return self._asked(condition, self.plan.items[0] if item is None else item).answers

    def example_texts(
        self, condition: Condition, item: RowId, ids: Sequence[RowId]
    ) -> list[list[str]]:
        """Return each example's question and answer, by which a vote sorts them."""
        interpreter, read = self._interpreter(condition), self._data[condition.name].example
        shown = (interpreter.example(read(item, example))[1] for example in ids)
        return [[texts["question"], texts["answer"]] for texts in shown]

    def rebuild(self, condition: Condition, item: RowId) -> RebuiltPrompt:
        if rebuilt := self._kept.get((condition.name, item)):
            return rebuilt
        rebuilt = self._rebuild(condition, item, self._asked(condition, item))
        if self._kept_characters < _KEPT_CHARACTERS:
            self._kept[condition.name, item] = rebuilt
            self._kept_characters += sum(map(len, rebuilt.texts))
        return rebuilt

    def rebuild_probe(self, condition: Condition, name: RowId) -> RebuiltPrompt | None:
        """None for a generated probe whose text isn't here."""
        interpreter, has_examples = self._interpreter(condition, name), bool(condition.shots)
        like, question = self.item(condition, self.plan.items[0]), self.generated.get(str(name))
        if (probe := self._probes.get(name)) and probe.probe_row:
            like, question = probe, interpreter.item(probe.probe_row, has_examples).question
        if question is None:
            return None
        asked = replace(interpreter.item(like.row, has_examples), question=question, ending=None)
        return self._rebuild(condition, name, asked)

    def check(self, log: AuditLog) -> None:
        """Compare the plan's tokenization, hashes and lengths with those of the rebuilt prompts."""
        stated, rebuilt = self.plan.tokenization, self.tokenizer.tokenization
        log.compare(PLAN, "tokenization", stated.model_dump(), rebuilt.model_dump())
        for condition in self.plan.conditions:
            self._check_hash(condition, log)
            self._check_rubric(condition, log)

    def _check_hash(self, condition: Condition, log: AuditLog) -> None:
        plan, generation = self.plan, self.plan.study.generation
        location, running, lengths = f"{PLAN}, condition {condition.name}", hashlib.sha256(), []
        limit = plan.tokenization.max_tokens
        room = limit - (generation.max_tokens if generation else 0)
        items = plan.items[:1] if plan.search else plan.items
        for number, item in enumerate([*items, *plan.probes]):
            probe = self.rebuild_probe(condition, item) if number >= len(items) else None
            rebuilt = probe or self.rebuild(condition, item)
            if not rebuilt.has_clean_boundary:
                problem = "a token spans the join of the prompt and a candidate"
                log.add(f"{location}, item {item!r}", problem)
            if limit and rebuilt.length > room:
                problem = f"{rebuilt.length} tokens are over the limit of {room}"
                log.add(f"{location}, item {item!r}", problem)
            if generation:
                running.update(bytes.fromhex(digest(rebuilt.contexts[0])))
            for context, candidate in rebuilt.sequences:
                size = len(context) + len(candidate)
                running.update(b"%d,%d;" % (size, len(candidate)))
                running.update(struct.pack(f"<{size}i", *context, *candidate))
            if not probe:
                lengths.append(max(map(len, rebuilt.context_tokens)))
        log.compare(location, "prompts_sha256", condition.prompts_sha256, running.hexdigest())
        log.compare(
            location, "context_tokens", condition.context_tokens, (min(lengths), max(lengths))
        )

    def _check_rubric(self, condition: Condition, log: AuditLog) -> None:
        """The rubric comes finished, so its grades' order and numbers are read from its text."""
        data, location = self._data[condition.name], f"{PLAN}, condition {condition.name}"
        names = data.grade_names
        for name, answer in zip(names, self.layout(condition).choices, strict=False):
            line = f"\n{answer.rstrip('.')}) {name}\n"
            if answer not in (name, f"{name}.") and line not in f"{data.rubric}\n":
                log.add(location, "a grade's number doesn't stand before it in the rubric")
        if names and OPTION_ORDER in {*(condition.orders or ()), *(condition.sorts or ())}:
            listed = [re.escape(names[n]) for n in order_of(condition, OPTION_ORDER, "", {}, names)]
            if not re.search(r"(?:, |\n\d+\) )".join(listed), data.rubric):
                log.add(location, "the rubric doesn't list its grades in the condition's order")

    def _interpreter(self, condition: Condition, item: RowId | None = None) -> Interpreter:
        rubric, task = self._data[condition.name].rubric, self.dataset.task
        return Interpreter(self.layout(condition), condition, item, task, rubric)

    def _asked(self, condition: Condition, item: RowId) -> AskedRow:
        row = self.item(condition, item).row
        return self._interpreter(condition, item).item(row, bool(condition.examples_of(item)))

    def _examples(self, condition: Condition, item: RowId) -> list[Scope]:
        if not self._latest or self._latest[0] != condition.name or condition.item_examples:
            interpreter, read = self._interpreter(condition), self._data[condition.name].example
            examples = [interpreter.example(read(item, x)) for x in condition.examples_of(item)]
            self._latest = condition.name, examples
        return self._latest[1]

    def _rebuild(self, condition: Condition, item: RowId, asked: AskedRow) -> RebuiltPrompt:
        interpreter, examples = self._interpreter(condition, item), self._examples(condition, item)
        is_scored = not self.plan.study.generation
        continuations = interpreter.continuations(asked) if is_scored else None
        if interpreter.layout.text is None:
            messages = interpreter.messages(asked, examples)
            request = interpreter.request(asked, messages)
            return self.tokenizer.for_chat(messages, request, continuations)
        contexts = interpreter.contexts(asked, examples)
        if continuations is None:
            return self.tokenizer.for_reply(contexts[0])
        if asked.ending is None:
            contexts *= len(continuations)
        if self.dataset.task:
            # lm-eval scores a context's trailing white space with the answer.
            for n, context in enumerate(contexts):
                contexts[n] = context.rstrip()
                continuations[n] = context[len(contexts[n]) :] + continuations[n]
        return self.tokenizer.for_scoring(contexts, continuations)
