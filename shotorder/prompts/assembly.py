"""Put an instruction, examples and a question together."""

from collections.abc import Sequence

from shotorder.data.own_prompt import compiled_message, compiled_reply
from shotorder.data.rows import ExampleRow
from shotorder.errors import InputError
from shotorder.prompts.prompt import Messages, Prompt, PromptStyle, Question


def assemble(style: PromptStyle, examples: Sequence[ExampleRow], question: Question) -> Prompt:
    answers = question.choices
    if style.reply:
        answers = compiled_reply(style.reply).scored(answers)
    if style.messages:
        return Prompt(messages=_own_messages(style, examples, question), continuations=answers)
    if style.chat:
        if question.ending is not None:
            raise InputError("This task's choices are contexts; set prompt.chat: false")
        return Prompt(
            messages=_messages(style, examples, question),
            continuations=answers,
            system_may_move=style.placement not in ("system-start", "system-end"),
        )
    gap, space = style.example_separator, style.answer_separator
    lead = "".join(part + gap for part in (style.instruction, style.rubric) if part)
    lead += question.description + "".join(_shown(style, each) + gap for each in examples)
    text = lead + question.text
    if question.ending is None:
        pairs = [(text, space + answer) for answer in answers]
    else:
        pairs = [(lead + choice, space + question.ending) for choice in question.choices]
    if question.from_task:
        pairs = [_at_harness_boundary(*pair) for pair in pairs]
    return Prompt(
        text,
        contexts=tuple(context for context, _ in pairs),
        continuations=tuple(continuation for _, continuation in pairs),
    )


def _at_harness_boundary(context: str, continuation: str) -> tuple[str, str]:
    """An lm-eval task scores a context's trailing white space with the answer."""
    kept = context.rstrip()
    return kept, context[len(kept) :] + continuation


def reply_of(style: PromptStyle, example: ExampleRow) -> str:
    if style.reply:
        return compiled_reply(style.reply).render(example.row, example.answer)
    if example.reason:
        return example.answer + style.reason_separator + example.reason
    return example.answer


def _shown(style: PromptStyle, example: ExampleRow) -> str:
    return example.question + example.separator + reply_of(style, example)


def _block(style: PromptStyle, examples: Sequence[ExampleRow]) -> str:
    return style.example_separator.join(_shown(style, each) for each in examples)


def _turns(style: PromptStyle, examples: Sequence[ExampleRow]) -> Messages:
    turns = []
    for example in examples:
        turns.append({"role": "user", "content": example.question})
        turns.append({"role": "assistant", "content": reply_of(style, example)})
    return turns


def _own_messages(
    style: PromptStyle, examples: Sequence[ExampleRow], question: Question
) -> Messages:
    places = {
        "item": question.text,
        "examples": _block(style, examples),
        "instruction": style.instruction or "",
        "rubric": style.rubric or "",
    }
    messages = []
    for turn in style.messages:
        if turn == "examples":
            messages += _turns(style, examples)
            continue
        content = compiled_message(turn.content).render(question.row, places)
        # In zero-shot, a message that held only the examples has nothing to send.
        if content or not turn.content:
            messages.append({"role": turn.role, "content": content})
    return messages


def _messages(style: PromptStyle, examples: Sequence[ExampleRow], question: Question) -> Messages:
    def join(*parts: str | None) -> str:
        return style.example_separator.join(filter(None, parts))

    system, query = join(style.instruction, style.rubric, question.description), question.text
    block, turns = _block(style, examples), []
    if style.placement == "system-start":
        system = join(block, system)
    elif style.placement == "system-end":
        system = join(system, block)
    elif style.placement == "user-start":
        query = join(block, query)
    elif style.placement == "user-end":
        query = join(query, block)
    else:
        turns = _turns(style, examples)
    if system:
        turns.insert(0, {"role": "system", "content": system})
    return [*turns, {"role": "user", "content": query}]
