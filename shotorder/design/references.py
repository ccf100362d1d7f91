"""Examples that a study names, by id or by the MD5 of their question."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from shotorder.errors import InputError, brief
from shotorder.study.values import RowId

_MD5 = re.compile("[0-9a-fA-F]{32}")


class References:
    def __init__(self, ids: Sequence[RowId], question: Callable[[int], str]) -> None:
        self._ids, self._question = ids, question
        self._by_id = {identifier: index for index, identifier in enumerate(ids)}

    @cached_property
    def _by_md5(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for index in range(len(self._ids)):
            text = self._question(index).encode()
            found[hashlib.md5(text, usedforsecurity=False).hexdigest()].append(index)
        return found

    def every(self, reference: RowId, key: str) -> list[int]:
        """The rows that `reference` names. An MD5 can name several."""
        if reference in self._by_id:
            return [self._by_id[reference]]
        if _MD5.fullmatch(str(reference)) and str(reference).lower() in self._by_md5:
            return self._by_md5[str(reference).lower()]
        ordered = sorted(self._ids, key=lambda each: (isinstance(each, str), each))
        valid = f"{brief(ordered[0])} to {brief(ordered[-1])}" if ordered else "none: it is empty"
        raise InputError(
            f"{key}: {brief(reference)} is not an example or the MD5 of one. Valid: {valid}."
        )

    def one(self, reference: RowId, key: str) -> int:
        first, *others = self.every(reference, key)
        if others:
            raise InputError(
                f"{key}: {reference} is the MD5 of both {brief(self._ids[first])} and "
                f"{brief(self._ids[others[0]])}; name one of those instead"
            )
        return first
