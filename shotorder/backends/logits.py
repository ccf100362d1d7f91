"""Apply a model's head only where it is read. Each row of logits is a vocabulary long."""

import inspect
from typing import Any


def last_rows(model: Any, count: int) -> dict[str, int]:
    """Options for a forward pass. A model that takes none gives every row."""
    is_offered = "logits_to_keep" in inspect.signature(model.forward).parameters
    return {"logits_to_keep": count} if is_offered else {}
