"""The rules that build prompts and read replies, by format. A run keeps those that made it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shotorder.data.rows import ExampleRow, Item
from shotorder.prompts import assembly, encoding, replies
from shotorder.prompts.format1 import assembly as assembly1
from shotorder.prompts.format1 import encoding as encoding1
from shotorder.prompts.format1 import replies as replies1
from shotorder.prompts.prompt import Prompt, PromptStyle, Question
from shotorder.prompts.request import Request
from shotorder.prompts.rubric import Rubric
from shotorder.prompts.tokenizer import Tokenizer
from shotorder.store.formats import Answer
from shotorder.version import FORMAT


@dataclass(frozen=True)
class Rules:
    assemble: Callable[[PromptStyle, Sequence[ExampleRow], Question], Prompt]
    score_request: Callable[[Tokenizer, Prompt], Request]
    reply_request: Callable[[Tokenizer | None, Prompt], Request]
    repair_request: Callable[
        [Tokenizer | None, PromptStyle, Request, Sequence[tuple[str, str]]], Request
    ]
    stops: Callable[[Tokenizer | None, PromptStyle], tuple[list[int], str | None]]
    read_reply: Callable[[str, Item, Rubric | None, str | None], Answer]
    repair_prompt: Callable[[str, Rubric | None, str | None], str | None]


RULES = {
    1: Rules(
        assembly1.assemble,
        encoding1.score_request,
        encoding1.reply_request,
        encoding1.repair_request,
        encoding1.stops,
        replies1.read_reply,
        replies1.repair_prompt,
    ),
    FORMAT: Rules(
        assembly.assemble,
        encoding.score_request,
        encoding.reply_request,
        encoding.repair_request,
        encoding.stops,
        replies.read_reply,
        replies.repair_prompt,
    ),
}
