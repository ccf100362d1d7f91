"""A prompt spec: all that is needed to render any row, with no study and no tokenizer."""

from dataclasses import dataclass, replace

from shotorder.data.resources import Resources
from shotorder.data.rows import ExampleRow
from shotorder.data.tables import Row
from shotorder.data.tasks import Task
from shotorder.prompts.asking import ask
from shotorder.prompts.assembly import assemble
from shotorder.prompts.prompt import Prompt, PromptStyle, Question


@dataclass(frozen=True)
class PromptSpec:
    style: PromptStyle
    examples: tuple[ExampleRow, ...] = ()
    # Asks each row in place of `style.template`.
    task: Task | None = None

    def render(self, row: Row) -> Prompt:
        """The prompt that asks about `row`, which needs no label."""
        return self.assemble(self.question(row))

    def render_probe(self, text: str, like: Row) -> Prompt:
        """The prompt that asks `text`, with the choices and description of the row `like`."""
        return self.assemble(replace(self.question(like), text=text, ending=None))

    def question(self, row: Row) -> Question:
        if self.examples and self.style.bare_question:
            return ask(replace(self.style, bare_question=None), self.task, row)
        return ask(self.style, self.task, row)

    def assemble(self, question: Question) -> Prompt:
        return assemble(self.style, self.examples, question)


def style_of(resources: Resources) -> PromptStyle:
    """The study's own style, before any factor changes it."""
    prompt, task = resources.study.prompt, resources.task
    listed = prompt.options.source if task and prompt.options else prompt.choices
    return PromptStyle(
        template=None if task else resources.template.source,
        choices=listed if isinstance(listed, str) else tuple(prompt.answers or ()),
        bare_question=prompt.bare_question,
        instruction=prompt.instruction,
        answer_separator=(task or prompt).answer_separator,
        example_separator=(task or prompt).example_separator,
        reason_separator=prompt.reason_separator,
        chat=prompt.chat,
        reply=prompt.reply,
        messages=tuple(prompt.messages or ()),
        has_long_replies=resources.study.has_own_reply_form,
        until=_until(resources),
        marks=prompt.marks,
    )


def _until(resources: Resources) -> tuple[str, ...] | None:
    stops = [each.until for each in resources.markings.values()]
    return tuple(x for x in stops[0] if all(x in own for own in stops)) if stops else None
