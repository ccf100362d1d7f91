"""Sizes past which input is refused. docs/limits.md lists them for users."""

from pathlib import Path

from shotorder.errors import InputError

STUDY_BYTES = 1 << 20
STUDY_VALUES = 200_000
NESTING = 32
PLAN_BYTES = 256 << 20
DATA_FILE_BYTES = 4 << 30
WORKBOOK_BYTES = 512 << 20
JSON_FILE_BYTES = 512 << 20
ROWS = 5_000_000
LINE_CHARACTERS = 4_000_000
RENDERED_CHARACTERS = 1_000_000
HEADER_LINES = 50
CHOICES = 1_000
SHOTS = 2_048
LIST_ENTRIES = 1_000
SETS = 1_000
CONDITIONS = 20_000
RECORDS = 5_000_000
SEARCHED_CELLS = 100_000_000
PROBES = 10_000
GENERATED_TOKENS = 32_768
COMPARED_RUNS = 100
CRITERIA = 100
JUDGES = 100
REPEATS = 100
VOTES = 25
PATTERN_CHARACTERS = 2_000
PATTERN_REPEATS = 1_000_000
PATTERN_SECONDS = 5
FORMULA_SECONDS = 5
CONCURRENCY = 256
WORKERS = 1_024
EXAMPLE_IDS = 10_000_000
# For models whose configuration states no context length, such as recurrent ones.
DEFAULT_MAX_TOKENS = 8_192


def check_size(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > limit:
        raise InputError(f"{path} is over the limit of {limit >> 20:,} MiB for its kind of file")
