"""Resolve a study's model and data to exact revisions and file hashes."""

import json
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from shotorder.atomic import write_atomically
from shotorder.data.files import Access, Folder, Repository, ask_hub
from shotorder.data.tables import SUFFIXES, check_data_size
from shotorder.errors import ChangedFileError, InputError, UnavailableError, suggest
from shotorder.hashing import sha256_text
from shotorder.study.load import REFERENCE_PLAN
from shotorder.study.schema import Data, Model, as_list

Pin = dict[str, Any]
_COMMIT = re.compile("[0-9a-f]{40}")
_SETTINGS = (
    *("config.json", "generation_config.json", "chat_template.*", "*.py"),
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt"),
    *("*.model", "*.tiktoken"),
)
_WEIGHTS = (
    ("model.safetensors", "model*-of-*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json"),
)
_SPLIT_NAMES = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}


def is_weights(name: str) -> bool:
    return name.endswith((".safetensors", ".bin"))


def model_files(names: Iterable[str]) -> list[str]:
    """The files that Transformers would load, and no others."""
    top = sorted(name for name in names if "/" not in name)

    def matching(patterns: Iterable[str]) -> list[str]:
        return [name for name in top if any(fnmatchcase(name, each) for each in patterns)]

    return matching(_SETTINGS) + next(filter(None, map(matching, _WEIGHTS)), [])


def pin_model(model: Model, base: Path, access: Access) -> Model:
    folder = base / Path(model.id).expanduser()
    if folder.is_dir():
        if model.revision:
            raise InputError(f"model.id {model.id!r} is a folder, so remove model.revision")
        names = model_files(path.name for path in folder.iterdir() if path.is_file())
        pin: Pin = {"sha256": {name: access.sha256(folder / name) for name in names}}
    elif model.id.startswith((".", "/", "~")):
        raise InputError(f"model.id: {folder} is not a folder. Paths start at the study file.")
    else:
        key = model.model_dump(include={"id", "revision"})
        pin = _remembered("model", key, access, lambda: _hub_model(model, access))
    if "config.json" not in pin["sha256"] or not any(map(is_weights, pin["sha256"])):
        raise InputError(f"model.id: {model.id!r} has no config.json with Transformers weights")
    _check_given(model.sha256, pin, "model")
    return model.model_copy(update=pin)


def pin_data(data: Data, base: Path, access: Access) -> Data:
    splits = list(dict.fromkeys(split for split in (data.pool, data.items) if split))
    given = data.sha256 or {}
    if not data.hub:
        files = {split: (data.files or {}).get(split, [split]) for split in splits}
        folder = Folder(base, access)
        paths = {
            name: folder.fetch(name, given.get(name)) for each in files.values() for name in each
        }
        for name, path in paths.items():
            check_data_size(name, path)
        hashes = {name: access.sha256(path) for name, path in paths.items()}
        pin: Pin = {"files": files, "sha256": hashes}
    elif given and _COMMIT.fullmatch(data.revision or ""):
        files = {split: _split_files(data, split, list(given), []) for split in splits}
        pin = {"files": files, "sha256": given}
    else:
        key = data.model_dump(include={"hub", "config", "revision", "pool", "items"})
        key |= {"files": data.files} if data.files else {}
        pin = _remembered("data", key, access, lambda: _hub_data(data, splits, access))
    _check_given(given, pin, "data")
    return data.model_copy(update=pin)


def _check_given(given: dict[str, str] | None, pin: Pin, section: str) -> None:
    for name, digest in (given or {}).items():
        if name not in pin["sha256"]:
            hint = suggest(name, pin["sha256"])
            raise InputError(
                f"{section}.sha256 names {name!r}, which the study doesn't use. {hint}"
            )
        if pin["sha256"][name] != digest:
            raise ChangedFileError(
                f"{name} has SHA-256 {pin['sha256'][name][:16]}..., but {section}.sha256 pins "
                f"{digest[:16]}... Correct the pin or the revision."
            )


def _remembered(section: str, key: Pin, access: Access, resolve: Callable[[], Pin]) -> Pin:
    """Pins stay in the cache, so that a prepared study needs no hub. A branch is asked anew."""
    shipped = json.loads(REFERENCE_PLAN.read_bytes())["study"][section]
    if all(shipped.get(name) == value for name, value in key.items()):
        return {name: shipped[name] for name in ("revision", "files", "sha256") if name in shipped}
    stored = access.cache_folder / ".shotorder" / f"{sha256_text(json.dumps(key))}.json"
    if not (stored.is_file() and _COMMIT.fullmatch(key["revision"] or "")):
        try:
            write_atomically(stored, json.dumps(resolve()))
        except UnavailableError:
            if not stored.is_file():
                raise
    return dict(json.loads(stored.read_bytes()))


def _hub_model(model: Model, access: Access) -> Pin:
    from huggingface_hub import try_to_load_from_cache

    try:
        info = ask_hub("model", model.id, model.revision)
    except UnavailableError:
        # A model that another tool downloaded has no pin of ours yet.
        config = try_to_load_from_cache(
            model.id, "config.json", access.cache_folder, model.revision
        )
        if not isinstance(config, str):
            raise
        snapshot = Path(config).parent
        names = model_files(path.name for path in snapshot.iterdir())
        hashes = {name: access.sha256(snapshot / name) for name in names}
        return {"revision": snapshot.name, "sha256": hashes}
    names = model_files(file.rfilename for file in info.siblings)
    repository = Repository("model", model.id, info.sha, access)
    return {"revision": info.sha, "sha256": _hub_hashes(info, names, repository)}


def _hub_data(data: Data, splits: list[str], access: Access) -> Pin:
    info = ask_hub("dataset", str(data.hub), data.revision)
    listing = [file.rfilename for file in info.siblings]
    configs = (info.card_data or {}).get("configs") or []
    files = {split: _split_files(data, split, listing, configs) for split in splits}
    names = [name for each in files.values() for name in each]
    repository = Repository("dataset", str(data.hub), info.sha, access)
    return {"revision": info.sha, "files": files, "sha256": _hub_hashes(info, names, repository)}


def _hub_hashes(info: Any, names: list[str], repository: Repository) -> dict[str, str]:
    """The hub states the hashes of large files, so planning downloads no weights."""
    stated = {file.rfilename: file.lfs.sha256 for file in info.siblings if file.lfs}
    return {
        name: stated.get(name) or repository.access.sha256(repository.fetch(name, None))
        for name in names
    }


def _split_files(data: Data, split: str, listing: list[str], configs: list[Pin]) -> list[str]:
    """A split's files: as the study or the data set card names them, or else by their names."""
    readable = sorted(name for name in listing if name.lower().endswith(SUFFIXES))
    patterns = [split] if split in listing else (data.files or {}).get(split)
    if patterns is None and configs:
        patterns = _card_patterns(data, configs).get(split)
    if patterns is not None:
        found = [name for each in patterns for name in readable if fnmatchcase(name, each)]
    else:
        word = re.compile(rf"(^|[-._ /])({_SPLIT_NAMES.get(split, re.escape(split))})[-._ 0-9/]")
        inside = [name for name in readable if name.startswith(f"{data.config}/")]
        scope = readable if data.config in (None, "default") and not inside else inside
        found = [name for name in scope if word.search(name)]
        # Only shards of one file may be joined: train.csv and train_clean.csv are not one split.
        if (
            len({re.sub(r"[0-9]+-of-[0-9]+[^./]*|[0-9]+(?=\.[^/]*$)", "", name) for name in found})
            > 1
        ):
            raise InputError(
                f"{data.hub} has several kinds of {split!r} file, such as {found[0]} and "
                f"{found[-1]}. Set data.config, or name one file as the split."
            )
    if not found:
        raise InputError(
            f"{data.hub} has no CSV, JSON or Parquet files for the split {split!r}. Check "
            f"data.config, or name a file as the split. {suggest(split, readable)}"
        )
    return found


def _card_patterns(data: Data, configs: list[Pin]) -> dict[str, list[str]]:
    by_name = {config["config_name"]: config for config in configs}
    defaults = [name for name, config in by_name.items() if config.get("default")]
    name = data.config or (list(by_name) if len(by_name) == 1 else [*defaults, "default"])[0]
    if name not in by_name:
        raise InputError(f"data.config must name a part of {data.hub}. {suggest(name, by_name)}")
    patterns: dict[str, list[str]] = {}
    folder = by_name[name].get("data_dir")
    for entry in as_list(by_name[name].get("data_files", [])):
        split, paths = (
            ("train", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
        )
        patterns.setdefault(split, []).extend(
            f"{folder}/{path}" if folder else path for path in as_list(paths)
        )
    return patterns
