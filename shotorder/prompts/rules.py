"""The rules that build prompts and read replies, by format. A run keeps those that made it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shotorder.data.resources import Resources
from shotorder.data.rows import ExampleRow
from shotorder.prompts import assembly, encoding, replies
from shotorder.prompts.format1 import assembly as assembly1
from shotorder.prompts.format1 import encoding as encoding1
from shotorder.prompts.format1 import replies as replies1
from shotorder.prompts.prompt import Prompt, PromptStyle, Question
from shotorder.prompts.request import Request
from shotorder.prompts.rubric import Rubric
from shotorder.prompts.tokenizer import Tokenizer
from shotorder.version import FORMAT

ReplyReader = replies.ReplyReader | replies1.ReplyReader


@dataclass(frozen=True)
class Rules:
    assemble: Callable[[PromptStyle, Sequence[ExampleRow], Question], Prompt]
    score_request: Callable[[Tokenizer, Prompt], Request]
    reply_request: Callable[[Tokenizer | None, Prompt], Request]
    repair_request: Callable[
        [Tokenizer | None, PromptStyle, Request, Sequence[tuple[str, str]]], Request
    ]
    stops: Callable[[Tokenizer | None, PromptStyle], tuple[list[int], list[str]]]
    reader: Callable[[Resources, Rubric | None], ReplyReader]


RULES = {
    1: Rules(
        assembly1.assemble,
        encoding1.score_request,
        encoding1.reply_request,
        encoding1.repair_request,
        encoding1.stops,
        replies1.ReplyReader,
    ),
    FORMAT: Rules(
        assembly.assemble,
        encoding.score_request,
        encoding.reply_request,
        encoding.repair_request,
        encoding.stops,
        replies.ReplyReader,
    ),
}
