"""What a vote's prompts have in common, in a confirmation and in an export."""

from collections.abc import Sequence

from shotorder.data.rows import ExampleRow
from shotorder.prompt.orders import Order
from shotorder.prompt.style import PromptStyle


def sorted_examples(examples: Sequence[ExampleRow], order: Order) -> list[ExampleRow]:
    """An example is sorted by its question, as the prompt shows it, and by its answer."""
    texts = [[example.question, example.answer] for example in examples]
    return [examples[position] for position in order.positions(texts)]


def tie_order(style: PromptStyle, said: Sequence[str]) -> list[int]:
    """List the answers in an order that doesn't depend on how their entries arrived."""
    answers = list(range(len(said)))
    return sorted(answers, key=said.__getitem__) if style.moves_answers else answers
