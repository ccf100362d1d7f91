"""Name one file from another folder."""

import os
from pathlib import Path


def relative_path(target: Path, start: Path) -> Path:
    """The path from `start` to `target`. Two Windows drives have none, so it is then absolute."""
    try:
        return Path(os.path.relpath(target, start))
    except ValueError:
        return target.absolute()
