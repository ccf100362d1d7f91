"""A style is what a study and its factors say about a prompt. It compiles to a layout."""

import re
from dataclasses import dataclass
from functools import lru_cache

from shotorder.data.dataset import Dataset
from shotorder.data.delimited import fold_name
from shotorder.data.templates import compiled_reply
from shotorder.prompt.orders import Order
from shotorder.store.layout import (
    OPTION_ORDER,
    EachExample,
    ExampleTurns,
    Field,
    Join,
    Layout,
    ListSpec,
    MessageLayout,
    Node,
    Value,
)
from shotorder.study.schema import PLACEHOLDER, Placement, PromptList, Turn

_QUESTION, _ANSWER = Value("question"), Value("answer")


@dataclass(frozen=True)
class MovedList:
    spec: ListSpec
    order: Order


@dataclass(frozen=True)
class PromptStyle:
    """Everything about a condition's prompt but its examples. Factors change these fields."""

    # Jinja. None where an lm-eval task supplies the text and the choices.
    template: str | None = None
    # The answers, or the column or expression that holds each row's own. Empty for free text.
    choices: tuple[str, ...] | str = ()
    bare_question: str | None = None
    instruction: str | None = None
    # What a judge is told about its criteria.
    rubric: str | None = None
    answer_separator: str = " "
    example_separator: str = "\n\n"
    reason_separator: str = "\nReason: "
    # What ends each scored answer, where one starts another.
    answer_end: str = ""
    chat: bool = False
    placement: Placement | None = None
    # The user's own: Jinja for how an example is answered, and the messages as they are sent.
    reply: str | None = None
    messages: tuple[Turn, ...] = ()
    # The column of the tools.
    tools: str | None = None
    # As the layout's.
    is_logged: bool | None = None
    withheld: tuple[str, ...] | None = None
    # Whether a written reply may have several lines before its answer.
    has_long_replies: bool = False
    # Of an lm-eval task that writes: the texts that end the reply to any of its rows.
    until: tuple[str, ...] | None = None
    # What `{{options}}` lists the choices under. The marks are then the answers.
    marks: tuple[str, ...] = ()
    # Stand for `choices`, in items and in examples.
    label_words: tuple[str, ...] = ()
    # The item's lists that aren't in the data's own order.
    lists: tuple[MovedList, ...] = ()
    # What a judge's rubric calls each choice.
    grade_names: tuple[str, ...] = ()
    # What a judge's reply may call each choice, and its position.
    spellings: tuple[tuple[str, int], ...] = ()

    @property
    def orders(self) -> dict[str, Order]:
        return {moved.spec.name: moved.order for moved in self.lists}

    @property
    def lists_in_prompt(self) -> list[tuple[PromptList, Order]]:
        return [(x.spec.in_prompt, x.order) for x in self.lists if x.spec.in_prompt]

    @property
    def moves_answers(self) -> bool:
        """Whether what the model says for an answer depends on the order of a list."""
        return any(x.spec.mirror or x.spec.name == OPTION_ORDER for x in self.lists)

    @property
    def changes_rows(self) -> bool:
        """Whether an item's lists or the words for its answers differ from the data's."""
        return bool(self.marks or self.label_words or self.lists)


def style_of(dataset: Dataset, answer_end: str = "") -> PromptStyle:
    """The study's own style, before any factor changes it."""
    prompt, task = dataset.study.prompt, dataset.task
    listed = prompt.options.source if task and prompt.options else prompt.choices
    return PromptStyle(
        template=None if task else dataset.template.source,
        choices=listed if isinstance(listed, str) else tuple(prompt.answers or ()),
        bare_question=prompt.bare_question,
        instruction=prompt.instruction,
        answer_separator=(task or prompt).answer_separator,
        example_separator=(task or prompt).example_separator,
        reason_separator=prompt.reason_separator,
        answer_end=answer_end,
        chat=prompt.chat,
        reply=prompt.reply,
        messages=tuple(prompt.messages or ()),
        tools=prompt.tools_column,
        is_logged=bool(prompt.logged) or None,
        withheld=withheld_columns(dataset) if dataset.study.model.python else None,
        has_long_replies=dataset.study.has_custom_reply_form,
        until=_until(dataset),
        marks=prompt.marks,
    )


def withheld_columns(dataset: Dataset) -> tuple[str, ...]:
    """List the columns that would give a function the answer."""
    shown = {*dataset.template_fields, *dataset.message_fields, *dataset.study.list_columns}
    names = {name for column in dataset.answer_columns for name in (column, column.split(".")[0])}
    return tuple(sorted(set(map(fold_name, names)) - set(map(fold_name, shown))))


def _until(dataset: Dataset) -> tuple[str, ...] | None:
    stops = [marking.until for marking in dataset.markings.values()]
    return tuple(x for x in stops[0] if all(x in others for others in stops)) if stops else None


@lru_cache(maxsize=1024)
def layout_of(style: PromptStyle, has_task: bool) -> Layout:
    description = Value("description") if has_task else ""
    text, messages = None, None
    if style.messages:
        messages = _custom_messages(style)
    elif style.is_logged:
        messages = ()
    elif style.chat:
        messages = _chat_messages(style, description)
    else:
        text = _plain_text(style, description)
    continuation, ending = _continuation(style)
    return Layout(
        template=style.template,
        bare_question=style.bare_question,
        choices=style.choices,
        label_words=style.label_words,
        marks=style.marks,
        lists=tuple(moved.spec for moved in style.lists),
        text=text,
        messages=messages,
        is_logged=style.is_logged,
        withheld=style.withheld,
        tools=style.tools,
        system_may_move=style.chat and not (style.messages or _is_in_system(style)),
        continuation=continuation,
        ending=ending,
    )


def example_reply(style: PromptStyle) -> Node:
    if style.reply:
        return Field(style.reply, "prompt.reply", {"answer": _ANSWER})
    return _join(_ANSWER, Value("reason"), separator=style.reason_separator)


def _join(*nodes: Node | None, separator: str = "") -> Node:
    parts = tuple(filter(None, nodes))
    return Join(parts, separator) if parts[1:] else next(iter(parts), "")


def _rubric(style: PromptStyle) -> Node:
    """An AutoRubric data set has the rubric's text, so it counts as data."""
    return Value("rubric") if style.rubric else ""


def _example(style: PromptStyle, end: str = "") -> Node:
    return _join(_QUESTION, Value("separator"), example_reply(style), end)


def _is_in_system(style: PromptStyle) -> bool:
    return style.placement in ("system-start", "system-end")


def _plain_text(style: PromptStyle, description: Node) -> Node:
    gap = style.example_separator
    lead = [_join(part, gap) for part in (style.instruction, _rubric(style)) if part]
    return _join(*lead, description, EachExample(_example(style, gap), ""), _QUESTION)


def _chat_messages(
    style: PromptStyle, description: Node
) -> tuple[MessageLayout | ExampleTurns, ...]:
    gap, placement = style.example_separator, style.placement or "turns"
    system: list[Node | None] = [style.instruction, _rubric(style), description]
    user: list[Node | None] = [_QUESTION]
    turns = []
    if placement == "turns":
        turns.append(ExampleTurns(_QUESTION, example_reply(style)))
    else:
        parts = system if _is_in_system(style) else user
        position = 0 if placement.endswith("start") else len(parts)
        parts.insert(position, EachExample(_example(style), gap))
    return (
        MessageLayout("system", _join(*system, separator=gap), is_optional=True),
        *turns,
        MessageLayout("user", _join(*user, separator=gap), is_optional=False),
    )


def _custom_messages(style: PromptStyle) -> tuple[MessageLayout | ExampleTurns, ...]:
    """Only a placeholder such as `{{item}}` is filled. Other braces stay as they were typed."""
    placeholders: dict[str, Node] = {
        "item": _QUESTION,
        "examples": EachExample(_example(style), style.example_separator),
        "instruction": style.instruction or "",
        "rubric": _rubric(style),
    }

    def field(jinja: str) -> Field:
        given = {x: placeholders[x] for x in re.findall(r"\w+", jinja) if x in placeholders}
        return Field(jinja, "prompt.messages", given)

    def node(text: str) -> Node:
        return _join(*(field(x) if n % 2 else x for n, x in enumerate(PLACEHOLDER.split(text))))

    messages: list[MessageLayout | ExampleTurns] = []
    for turn in style.messages:
        if turn == "examples":
            messages.append(ExampleTurns(_QUESTION, example_reply(style)))
            continue
        if isinstance(turn.content, str):
            # In zero-shot, a message that held only the examples has nothing to send.
            messages.append(MessageLayout(turn.role, node(turn.content), bool(turn.content)))
            continue
        for position, part in enumerate(turn.content):
            keys = part.model_dump(exclude={"text"}, exclude_none=True)
            messages.append(MessageLayout(turn.role, node(part.text), True, keys, position > 0))
    return tuple(messages)


def _continuation(style: PromptStyle) -> tuple[Node | None, str]:
    space = "" if style.chat or style.messages else style.answer_separator
    if not style.reply:
        return _join(space, _ANSWER), style.answer_end
    reply = compiled_reply(style.reply)
    if reply.up_to_answer is None:
        return None, ""
    field = Field(reply.up_to_answer, "prompt.reply", {"answer": _ANSWER})
    return _join(space, field), reply.after_answer or style.answer_end
