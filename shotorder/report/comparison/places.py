"""Give each run a name, a row and a column, from what its plan says."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import TypeVar

from shotorder.analysis.comparison import Place
from shotorder.analysis.likeness import Settings, model_key, study_key, task_key
from shotorder.hashing import sha256_text
from shotorder.store.formats import Plan
from shotorder.study.schema import StudyConfig

Key = TypeVar("Key", bound=Hashable)
_LONGEST = 60
# A file of such a name says less than its folder does.
_SPLIT = re.compile(r"(train|dev|val|validation|test)(?![a-z])")
_UNNAMED = StudyConfig.model_fields["name"].default


def places(
    plans: Sequence[Plan], settings: Sequence[Settings], folders: Sequence[str]
) -> list[Place]:
    """One for each run. `folders` has the names of the runs' folders."""
    models, tasks = _members(map(model_key, plans)), _members(map(task_key, plans))
    model_names = _distinct({key: _model_names(plans[own[0]]) for key, own in models.items()})
    task_names = _distinct(
        {key: _task_names([plans[n] for n in own]) for key, own in tasks.items()}
    )
    columns = [model_names[model_key(plan)] for plan in plans]
    row_names = {}
    for key, own in tasks.items():
        task, rows = task_names[key], _rows(own, columns, settings)
        for row in rows:
            studies = _shared([plans[n].study.name for n in row])
            details = [studies, _shared([folders[n] for n in row]), folders[row[0]]]
            variants = [_variant(task, each) for each in details]
            row_names[row] = variants if len(rows) > 1 else [task]
    row_of = {n: name for row, name in _distinct(row_names).items() for n in row}
    if len(models) == len(plans):
        names = columns
    elif len(row_names) == len(tasks):
        names = [f"{column} on {row_of[n]}" for n, column in enumerate(columns)]
    else:
        names = [f"run {n} ({_plain(folder)})" for n, folder in enumerate(folders, 1)]
    return [Place(name, row_of[n], columns[n]) for n, name in enumerate(_numbered(names))]


def _members(keys: Iterable[Key]) -> dict[Key, list[int]]:
    found = defaultdict(list)
    for position, key in enumerate(keys):
        found[key].append(position)
    return found


def _rows(
    runs: list[int], columns: Sequence[str], settings: Sequence[Settings]
) -> list[tuple[int, ...]]:
    """One task's runs in one row. If a model has two, a row for each study and each rerun of it."""
    if len({columns[n] for n in runs}) == len(runs):
        return [tuple(runs)]
    seen: Counter[tuple[str, str]] = Counter()
    rows = defaultdict(list)
    for n in runs:
        study = study_key(settings[n])
        seen[study, columns[n]] += 1
        rows[study, seen[study, columns[n]]].append(n)
    return [tuple(row) for row in rows.values()]


def _model_names(plan: Plan) -> list[str]:
    model, path = plan.study.model, PurePosixPath(plan.study.model.id)
    name = _plain(path.name or model.id)
    if model.adapter:
        name += f" + {_plain(PurePosixPath(model.adapter).name)}"
    version = (
        sha256_text(model_key(plan)) if model.adapter or not model.revision else model.revision
    )
    return [
        name,
        f"{name} ({model.dtype if model.sha256 else 'hosted'})",
        _plain("/".join(path.parts[-2:])),
        f"{name} ({f'{model.dtype}, {version[:7]}' if model.sha256 else 'hosted'})",
    ]


def _task_names(plans: Sequence[Plan]) -> list[str]:
    """From the studies' own name, or else from where their items come."""
    study, data = plans[0].study, plans[0].study.data
    path = PurePosixPath(study.task or data.config or data.hub or data.items or "")
    source = _plain(path.name if data.hub and not study.task else path.stem)
    if _SPLIT.match(source) and path.parent.name.strip("."):
        source = _plain(path.parent.name)
    own = _shared([each.study.name for each in plans])
    return [
        _plain(own) if own and own != _UNNAMED else source,
        source,
        _plain("/".join(path.parts[-2:])),
        _variant(source, data.items or ""),
        _variant(source, data.label or ""),
    ]


def _variant(name: str, detail: str) -> str:
    detail = _plain(detail)
    if detail in ("", name, _UNNAMED):
        return ""
    return detail if detail.startswith(name) else f"{name} ({detail})"


def _shared(names: Sequence[str]) -> str:
    """The words that all start with: "sst2" for "sst2-small" and "sst2-large"."""
    words = zip(*(re.findall(r"[\W_]*[^\W_]+|[\W_]+", name) for name in names), strict=False)
    return "".join(same[0] for same in takewhile(lambda each: len(set(each)) == 1, words))


def _plain(text: str) -> str:
    """One printable line."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return line if len(line) <= _LONGEST else line[: _LONGEST - 3] + "..."


def _distinct(candidates: dict[Key, list[str]]) -> dict[Key, str]:
    """Each thing's first name. Things that share it take their first names that tell them apart."""
    lists = list(candidates.values())
    names = [next(filter(None, each), "unnamed") for each in lists]
    for clash in _members(names).values():
        for offered in zip(*(lists[n] for n in clash), strict=False):
            if all(offered) and len(set(offered)) == len(offered):
                for n, name in zip(clash, offered, strict=True):
                    names[n] = name
                break
    return dict(zip(candidates, _numbered(names), strict=True))


def _numbered(names: Sequence[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        options = [name, *(f"{name} ({n})" for n in range(2, len(names) + 1))]
        found.append(next(each for each in options if each not in found))
    return found
