"""Which files of a hub data set make up a split. `datasets` decides, from their names alone."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from shotorder.data.files import points_outside
from shotorder.data.tables import SUFFIXES
from shotorder.errors import InputError, brief, first_line, suggest
from shotorder.study.schema import Data
from shotorder.study.values import as_list

# One entry under `configs` in a data set's card.
Config = dict[str, Any]
# `datasets` would parse these, and not only list them.
_METADATA = ("README.md", "dataset_infos.json")
# Every other key of a config tells `datasets` how to read the files.
_PLAIN_KEYS = {"config_name", "data_dir", "data_files", "default", "description", "version"}
_SHARD_NUMBER = re.compile(r"[0-9]+-of-[0-9]+[^./]*|[0-9]+(?=\.[^/]*$)")


def split_files(data: Data, split: str, listing: list[str], configs: list[Config]) -> list[str]:
    """A split's files among `listing`: as the study or the card names them, or else by layout."""
    named = [split] if split in listing else (data.files or {}).get(split)
    hint = suggest(split, filter(_is_readable, listing))
    if named and set(named) <= set(listing):
        found = named
    elif named:
        found = _resolve(data, listing, {"data_files": named}).get("train", [])
    elif configs:
        configs = [_chosen(data, configs)]
        splits = _resolve(data, listing, configs[0])
        found, hint = splits.get(split, []), suggest(split, splits) if splits else hint
    else:
        found = _by_layout(data, split, listing)
    if not found:
        raise InputError(
            f"{data.hub} has no CSV, JSON or Parquet files for the split {split!r}. Check "
            f"data.config, or name a file as the split. {hint}"
        )
    if unreadable := [name for name in found if not _is_readable(name)]:
        raise InputError(
            f"The split {split!r} of {data.hub} has {unreadable[0]}, which is not CSV, JSON or "
            "Parquet. Save it as one of those, or name other files in data.files."
        )
    _refuse_reader_options(data, found, listing, configs)
    return list(dict.fromkeys(found))


def _refuse_reader_options(
    data: Data, files: list[str], listing: list[str], configs: list[Config]
) -> None:
    """Without an option such as `sep` or `field`, the files could give other rows."""
    chosen = [config for config in configs if str(config.get("config_name")) == data.config]
    for config in chosen or configs:
        if not (options := sorted(config.keys() - _PLAIN_KEYS)):
            continue
        covered = chain.from_iterable(_resolve(data, listing, config).values())
        if affected := set(files).intersection(covered):
            raise InputError(
                f"The card of {data.hub} reads {min(affected)} with the options {options}, which "
                "shotorder can't apply.\nLoad the data with `datasets`, save each split with "
                "`to_parquet`, and name those files as data.pool and data.items, without data.hub."
            )


def _is_readable(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _chosen(data: Data, configs: list[Config]) -> Config:
    by_name = {str(config.get("config_name")): config for config in configs}
    defaults = [name for name, config in by_name.items() if config.get("default")]
    name = data.config or (list(by_name) if len(by_name) == 1 else [*defaults, "default"])[0]
    if name not in by_name:
        raise InputError(f"data.config must name a part of {data.hub}. {suggest(name, by_name)}")
    return by_name[name]


def _by_layout(data: Data, split: str, listing: list[str]) -> list[str]:
    """With no card, data.config is a folder, and a split may also be called as its files are."""
    readable = list(filter(_is_readable, listing))
    inside = [name for name in readable if name.startswith(f"{data.config}/")]
    scope = readable if data.config in (None, "default") and not inside else inside
    word = re.compile(rf"(^|[-._ /]){re.escape(split)}[-._ 0-9/]")
    found = sorted(filter(word.search, scope)) or _resolve(data, scope, {}).get(split, [])
    # Only shards of one file may be joined: train.csv and train_clean.csv are not one split.
    if len({_SHARD_NUMBER.sub("", name) for name in found}) > 1:
        raise InputError(
            f"{data.hub} has several kinds of {split!r} file, such as {found[0]} and "
            f"{found[-1]}. Set data.config, or name one file as the split."
        )
    return found


def _resolve(data: Data, listing: list[str], config: Config) -> dict[str, list[str]]:
    """Each split's files, as `datasets` finds them in a folder of empty files with these names."""
    from datasets import load_dataset_builder

    config = {key: config[key] for key in ("data_dir", "data_files") if config.get(key)}
    patterns = [config.get("data_dir", "")]
    for entry in as_list(config.get("data_files", [])):
        patterns += as_list(entry.get("path", []) if isinstance(entry, dict) else entry)
    _refuse_outside(data, map(str, patterns))
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve() / "empty files"
        _make_empty_files(folder, listing)
        card = yaml.safe_dump({"configs": [{"config_name": "default", **config}]})
        (folder / "README.md").write_text(f"---\n{card}---\n", encoding="utf-8")
        try:
            builder = load_dataset_builder(str(folder), cache_dir=temporary)
        except Exception as error:  # It has several types for "no such files" and for a bad card.
            problem = first_line(error).replace(f"{folder}/", "").replace(str(folder), "its top")
            raise InputError(
                f"`datasets` finds no usable files in {data.hub}: {problem}\n"
                "Check data.config, or name each split's files in data.files."
            ) from None
        return {
            str(split): [Path(path).relative_to(folder).as_posix() for path in paths]
            for split, paths in builder.config.data_files.items()
        }


def _refuse_outside(data: Data, patterns: Iterable[str]) -> None:
    if outside := next(filter(points_outside, patterns), None):
        raise InputError(
            f"{brief(outside)} is outside {data.hub}, so it can't be pinned. Name files of that "
            "repository in data.files."
        )


def _make_empty_files(folder: Path, names: list[str]) -> None:
    folder.mkdir()
    for name in names:
        path = (folder / name).resolve()
        if not path.is_relative_to(folder):
            raise InputError(f"{name!r} points outside its hub repository; correct the study")
        if name not in _METADATA:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
