"""What a model's chat template does with a system message, and around an answer."""

from collections.abc import Callable
from dataclasses import dataclass

from shotorder.errors import InputError
from shotorder.prompts.prompt import Messages

_SYSTEM, _USER, _ANSWER = "system-text", "user-text", "answer-text"


@dataclass(frozen=True)
class ChatForm:
    has_system_role: bool
    # What an assistant's turn has between the generation prompt and the answer, such as a space.
    lead: str
    trims_answers: bool
    # What follows the answer.
    closing: str
    # Whether a space that ends the generation prompt is scored with the answer's first word.
    moves_space: bool = True

    def split(self, text: str) -> tuple[str, str]:
        """The context in a finished prompt, and the rest, which goes before each answer."""
        context = text.rstrip(" ") if self.moves_space else text
        return context, text[len(context) :]

    def written(self, answer: str) -> str:
        return self.lead + (answer.strip() if self.trims_answers else answer)


def chat_form(apply: Callable[[Messages, bool], str]) -> ChatForm:
    """Found by trial. `apply` takes messages, and whether to add the generation prompt."""

    def written(*turns: tuple[str, str]) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            return apply(messages, turns[-1][0] == "user")
        except InputError:
            return ""

    question = ("user", _USER)
    prompt = written(question).partition(_USER)[2]
    turn, padded = (written(question, ("assistant", x)) for x in (_ANSWER, f" {_ANSWER} "))
    before, found, closing = turn.partition(_USER)[2].partition(_ANSWER)
    return ChatForm(
        has_system_role=_SYSTEM in written(("system", _SYSTEM), question),
        lead=before[len(prompt) :] if found and before.startswith(prompt) else "",
        trims_answers=bool(found) and turn == padded,
        closing=closing,
    )
