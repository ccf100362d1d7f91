"""Keep what is written about one run out of another run's files."""

from pathlib import Path

from shotorder.errors import InputError
from shotorder.store.folder import (
    GENERATED_TEXT,
    HARNESS,
    MANIFEST,
    OWNER,
    PLAN,
    PROMPTS,
    RECORDS,
    REPLIES,
)


def is_run(folder: Path) -> bool:
    """Any one of these names is common enough elsewhere."""
    return sum((folder / name).is_file() for name in (PLAN, MANIFEST, RECORDS)) >= 2


def is_private_file(path: Path) -> bool:
    """Whether some run keeps `path` in its private folder."""
    names = (OWNER, PROMPTS, REPLIES, HARNESS, GENERATED_TEXT)
    has_owner = all((path.parent / name).is_file() for name in (OWNER, PROMPTS))
    return path.name in names and has_owner


def refuse_other_run(folder: Path, own: Path, flag: str) -> None:
    """`folder` is where `flag` would write about `own`. A confirmation is a run of its own."""
    if is_run(folder.resolve()) and not folder.resolve().samefile(own):
        raise InputError(
            f"{folder} is another run, whose files would be replaced; choose another {flag}"
        )
