"""Read Parquet, and the class names that `datasets` stores beside a column of numbers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from shotorder import limits
from shotorder.errors import InputError, brief, first_line


@contextmanager
def _opened(name: str, path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is not readable Parquet: {first_line(error)}") from None


def parquet_rows(name: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    with _opened(name, path) as file:
        if file.metadata.num_rows > limits.ROWS:
            raise InputError(f"{name}: over {limits.ROWS:,} rows; use a sample")
        columns = file.schema_arrow.names
        for column in columns:
            if columns.count(column) > 1:
                raise InputError(f"{name}: two columns are named {brief(column)}")
        batches = (batch.to_pylist() for batch in file.iter_batches(8192))
        yield from enumerate(chain.from_iterable(batches), 1)


def class_names(name: str, path: Path) -> dict[str, list[str]]:
    """By column, the name of each class from 0. Empty if the file has no such metadata."""
    with _opened(name, path) as file:
        metadata = file.schema_arrow.metadata or {}
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            column: [str(each) for each in feature["names"]]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
