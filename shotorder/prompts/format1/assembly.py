"""How format 1 puts an instruction, examples and a question together."""

from collections.abc import Sequence

from shotorder.data.rows import ExampleRow
from shotorder.errors import InputError
from shotorder.prompts.prompt import Messages, Prompt, PromptStyle, Question


def assemble(style: PromptStyle, examples: Sequence[ExampleRow], question: Question) -> Prompt:
    if style.chat:
        if question.ending is not None:
            raise InputError("This task's choices are contexts; set prompt.chat: false")
        return Prompt(messages=_messages(style, examples, question), continuations=question.choices)
    gap, space = style.example_separator, style.answer_separator
    lead = "".join(part + gap for part in (style.instruction, style.rubric) if part)
    lead += question.description + "".join(_shown(style, each) + gap for each in examples)
    text = lead + question.text
    if question.ending is None:
        pairs = [(text, space + choice) for choice in question.choices]
    else:
        pairs = [(lead + choice, space + question.ending) for choice in question.choices]
    if style.template is None:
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


def _reply(style: PromptStyle, example: ExampleRow) -> str:
    if example.reason:
        return example.answer + style.reason_separator + example.reason
    return example.answer


def _shown(style: PromptStyle, example: ExampleRow) -> str:
    return example.question + example.separator + _reply(style, example)


def _messages(style: PromptStyle, examples: Sequence[ExampleRow], question: Question) -> Messages:
    def join(*parts: str | None) -> str:
        return style.example_separator.join(filter(None, parts))

    system, query = join(style.instruction, style.rubric, question.description), question.text
    block = style.example_separator.join(_shown(style, each) for each in examples)
    turns = []
    if style.placement == "system-start":
        system = join(block, system)
    elif style.placement == "system-end":
        system = join(system, block)
    elif style.placement == "user-start":
        query = join(block, query)
    elif style.placement == "user-end":
        query = join(query, block)
    else:
        for example in examples:
            turns += [("user", example.question), ("assistant", _reply(style, example))]
    if system:
        turns.insert(0, ("system", system))
    return [{"role": role, "content": content} for role, content in [*turns, ("user", query)]]
