"""What `vary` and `prompt.options` may do that their author didn't mean."""

import re
from collections.abc import Iterator

from shotorder.data.resources import Resources
from shotorder.design.draw import Draw
from shotorder.errors import brief
from shotorder.study import wording
from shotorder.study.schema import Message, StudyConfig, Vary

_YES_OR_NO = {word for spellings in wording.SPELLINGS[:2] for word in spellings}
_NAMES_OTHERS = re.compile(
    r"\b(?i:of the (above|below)|all the above)\b"
    r"|^(?i:both |neither )?\(?[A-E]\)?,? (and|or|nor|&) \(?[A-E]\b"
)


def vary_warnings(resources: Resources, drawn: Draw) -> Iterator[str]:
    study, vary = resources.study, resources.study.vary or Vary()
    if vary.choices:
        yield from _fixed_words(study, vary, vary.choices)
    names = [name.lower() for name in drawn.profile.names[:2]]
    if vary.swap and vary.swap.answers is None and _YES_OR_NO.issuperset(names):
        yield (
            f"vary.swap takes the answer {names[0]} to become {names[1]}. If the order of the "
            "columns doesn't change the answer, write swap: {columns: [...], answers: []}."
        )
    if vary.option_order and not study.judge:
        found = [
            match[0]
            for item in drawn.items.values()
            if (
                match := next(
                    filter(None, map(_NAMES_OTHERS.search, [*item.choices, item.question])), None
                )
            )
        ]
        if found:
            yield (
                f"{len(found):,} of {len(drawn.items):,} items name options by their place, as in "
                f"{brief(found[0])}. Another order changes what those mean."
            )


def _fixed_words(study: StudyConfig, vary: Vary, levels: dict[str, list[str]]) -> Iterator[str]:
    """An instruction that lists one level's words contradicts the examples of the others."""
    prompt = study.prompt
    texts = [prompt.instruction, prompt.template, study.judge and study.judge.guidelines]
    texts += [*(vary.instruction or {}).values(), *(vary.template or {}).values()]
    texts += [each.content for each in prompt.messages or [] if isinstance(each, Message)]
    for name, words in levels.items():
        patterns = [re.compile(rf"(?<!\w){re.escape(x)}(?!\w)", re.IGNORECASE) for x in words]
        if len(levels) > 1 and any(all(x.search(text) for x in patterns) for text in texts if text):
            yield (
                f"The prompt's own text lists the words of vary.choices.{name}, and will do so at "
                "the other levels too. That favours this level."
            )
