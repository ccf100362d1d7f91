"""Resolve a study's model and data to exact revisions and file hashes."""

import json
import logging
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from shotorder.atomic import write_atomically
from shotorder.data.files import Access, Folder, Repository, ask_hub, points_outside
from shotorder.data.model_files import (
    ADAPTER,
    EMBEDDING_SETTINGS,
    PREFIX,
    AdapterContents,
    ModelContents,
    is_weights,
    read_settings,
)
from shotorder.data.tables import SUFFIXES, check_data_size
from shotorder.errors import (
    ChangedFileError,
    InputError,
    UnavailableError,
    brief,
    first_line,
    need_full_install,
    suggest,
)
from shotorder.hashing import sha256_text
from shotorder.study.load import REFERENCE_PLAN
from shotorder.study.schema import Data, Model, Retriever
from shotorder.study.values import as_list

# One entry under `configs` in a data set's card.
Config = dict[str, Any]
# `datasets` would parse these, and not only list them.
_METADATA = ("README.md", "dataset_infos.json")
# Every other key of a config tells `datasets` how to read the files.
_PLAIN_KEYS = {"config_name", "data_dir", "data_files", "default", "description", "version"}
_SHARD_NUMBER = re.compile(r"[0-9]+-of-[0-9]+[^./]*|[0-9]+(?=\.[^/]*$)")
Pin = dict[str, Any]
# The files to pin, from the name of a model or adapter and what it has.
Listing = Callable[[str, ModelContents], list[str]]
_COMMIT = re.compile("[0-9a-f]{40}")
_SHA256 = re.compile("[0-9a-f]{64}")
# How the names of remembered pins end, newest first. Earlier versions chose files by other rules,
# so their pins serve only while the hub can't be asked.
_PIN_ENDINGS = (".3.json", ".2.json", ".json")
# With no logging set up, Python prints a warning on standard error.
_log = logging.getLogger(__name__)


def _split_files(data: Data, split: str, listing: list[str], configs: list[Config]) -> list[str]:
    """A split's files among `listing`: as the study or the card names them, or else by layout."""
    named = [split] if split in listing else (data.files or {}).get(split)
    hint = suggest(split, filter(_is_readable, listing))
    if named and set(named) <= set(listing):
        names = named
    elif named:
        names = _resolve(data, listing, {"data_files": named}).get("train", [])
    elif configs:
        configs = [_chosen(data, configs)]
        splits = _resolve(data, listing, configs[0])
        names, hint = splits.get(split, []), suggest(split, splits) if splits else hint
    else:
        names = _by_layout(data, split, listing)
    if not names:
        raise InputError(
            f"{data.hub} has no CSV, JSON or Parquet files for the split {split!r}. Check "
            f"data.config, or name a file as the split. {hint}"
        )
    if unreadable := [name for name in names if not _is_readable(name)]:
        raise InputError(
            f"The split {split!r} of {data.hub} has {unreadable[0]}, which is not CSV, JSON or "
            "Parquet. Save it as one of those, or name other files in data.files."
        )
    _refuse_reader_options(data, names, listing, configs)
    return list(dict.fromkeys(names))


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
    names = sorted(filter(word.search, scope)) or _resolve(data, scope, {}).get(split, [])
    # Only shards of one file may be joined: train.csv and train_clean.csv are not one split.
    if len({_SHARD_NUMBER.sub("", name) for name in names}) > 1:
        raise InputError(
            f"{data.hub} has several kinds of {split!r} file, such as {names[0]} and "
            f"{names[-1]}. Set data.config, or name one file as the split."
        )
    return names


def _resolve(data: Data, listing: list[str], config: Config) -> dict[str, list[str]]:
    """Each split's files, as `datasets` finds them in a folder of empty files with these names."""
    need_full_install("This hub data set")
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


def pin_model(model: Model, base: Path, access: Access) -> Model:
    need_full_install("A local model")
    pin = _pin_files("model.id", model.id, model.revision, base, access, _loaded_files)
    if "config.json" not in pin["sha256"] or not any(map(is_weights, pin["sha256"])):
        raise InputError(f"model.id: {model.id!r} has no config.json with Transformers weights")
    if model.adapter:
        pins = _pin_files(
            "model.adapter", model.adapter, model.adapter_revision, base, access, _adapter_files
        )
        hashes = {PREFIX + name: digest for name, digest in pins["sha256"].items()}
        pin = pin | {"sha256": pin["sha256"] | hashes, "adapter_revision": pins.get("revision")}
    _check_given(model.sha256, pin, "model")
    return model.model_copy(update=pin)


def pin_retriever(retriever: Retriever, base: Path, access: Access) -> Retriever:
    need_full_install("An embedding model")
    key, name = "examples.retriever", retriever.id
    pin = _pin_files(key, name, retriever.revision, base, access, _embedding_files)
    if "config.json" not in pin["sha256"] or not any(map(is_weights, pin["sha256"])):
        raise InputError(f"{key}: {name!r} is neither bm25 nor a model with Transformers weights")
    _check_given(retriever.sha256, pin, key)
    return retriever.model_copy(update=pin)


def _embedding_files(_: str, contents: ModelContents) -> list[str]:
    return [*contents.loaded(), *filter(contents.has, EMBEDDING_SETTINGS)]


def _pin_files(
    key: str, name: str, revision: str | None, base: Path, access: Access, listing: Listing
) -> Pin:
    """Pin the files of the folder or repository that the study's `key` names."""
    folder = base / Path(name).expanduser()
    if folder.is_dir():
        if revision:
            remove = {"model.id": "model.revision", "model.adapter": f"{key}_revision"}
            raise InputError(
                f"{key} {name!r} is a folder, so remove {remove.get(key, 'its revision')}"
            )
        names = listing(name, ModelContents.of_folder(folder))
        return {"sha256": {name: access.sha256(folder / name) for name in names}}
    if name.startswith((".", "/", "~")):
        raise InputError(f"{key}: {folder} is not a folder. Paths start at the study file.")
    wanted = {"id": name, "revision": revision} | ({} if key == "model.id" else {"as": key})
    from_hub = partial(_hub_model, name, revision, access, listing)
    from_cache = partial(_downloaded_model, name, revision, access, listing)
    return _remembered("model", name, wanted, access, from_hub, from_cache)


def _loaded_files(model: str, contents: ModelContents) -> list[str]:
    if contents.has(ADAPTER):
        # Fetched beside a model's own files, the settings would spoil that model's cached copy.
        settings = {} if contents.has("config.json") else read_settings(contents.path_of(ADAPTER))
        base = settings.get("base_model_name_or_path")
        hint = f", such as {brief(base)}" if base else ""
        raise InputError(
            f"model.id: {model} has a PEFT adapter ({ADAPTER}).\nName it as model.adapter, and as "
            f"model.id a base model in a folder of its own{hint}."
        )
    names = contents.loaded()
    if missing := [name for name in names if not contents.has(name)]:
        raise InputError(f"model.id: {model} lacks {missing[0]}, which its other files name")
    return names


def _adapter_files(adapter: str, contents: ModelContents) -> list[str]:
    adapter_contents = AdapterContents(adapter, contents)
    names = adapter_contents.loaded()
    adapter_contents.refuse_unsupported()
    return names


def pin_data(data: Data, base: Path, access: Access) -> Data:
    splits = _splits(data)
    given = data.sha256 or {}
    if not data.hub:
        files = {split: (data.files or {}).get(split, [split]) for split in splits}
        folder = Folder(base, access)
        paths = {
            name: folder.fetch(name, given.get(name)) for names in files.values() for name in names
        }
        for name, path in paths.items():
            check_data_size(name, path)
        hashes = {name: access.sha256(path) for name, path in paths.items()}
        pin: Pin = {"files": files, "sha256": hashes}
    elif named := _among_given(data, splits):
        pin = {"files": named, "sha256": given}
    else:
        key = data.model_dump(include={"hub", "config", "revision", "pool", "items"})
        key |= {"files": data.files} if data.files else {}
        pin = _remembered("data", data.hub, key, access, lambda: _hub_data(data, splits, access))
    _check_given(given, pin, "data")
    return data.model_copy(update=pin)


def pin_parts(parts: dict[str, Data], whole: Data, base: Path, access: Access) -> dict[str, Data]:
    """Pin local files, or parts of one hub data set at one commit, for which the hub is asked once.

    `whole` has the hashes that the study itself gives.
    """
    first = next(iter(parts.values()))
    if first.hub:
        fields = {"hub", "config", "pool", "items", "files"}
        key = {name: part.model_dump(include=fields) for name, part in parts.items()}

        def resolve() -> Pin:
            info = ask_hub("dataset", str(first.hub), first.revision)
            return {
                name: _hub_files(info, data, _splits(data), access) for name, data in parts.items()
            }

        wanted = {"parts": key, "revision": first.revision}
        pins = _remembered("data", first.hub, wanted, access, resolve)
        parts = {name: part.model_copy(update=pins[name]) for name, part in parts.items()}
    else:
        parts = {name: pin_data(part, base, access) for name, part in parts.items()}
    hashes = {name: x for part in parts.values() for name, x in (part.sha256 or {}).items()}
    _check_given(whole.sha256, {"sha256": hashes}, "data")
    return parts


def _splits(data: Data) -> list[str]:
    return list(dict.fromkeys(split for split in (data.pool, data.items) if split))


def _among_given(data: Data, splits: list[str]) -> dict[str, list[str]] | None:
    """The splits' files, if the study's own pins settle them, so that the hub isn't needed."""
    if data.sha256 and _COMMIT.fullmatch(data.revision or ""):
        with suppress(InputError):
            return {split: _split_files(data, split, list(data.sha256), []) for split in splits}
    return None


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


def _remembered(
    section: str,
    repository: str,
    key: Pin,
    access: Access,
    from_hub: Callable[[], Pin],
    from_cache: Callable[[], Pin | None] = lambda: None,
) -> Pin:
    """Pins stay in the cache, so that a prepared study needs no hub. A branch is asked anew."""
    shipped = json.loads(REFERENCE_PLAN.read_bytes())["study"][section]
    if all(shipped.get(name) == value for name, value in key.items()):
        return {name: shipped[name] for name in ("revision", "files", "sha256") if name in shipped}
    folder, stem = access.cache_folder / ".shotorder", sha256_text(json.dumps(key))
    paths = [folder / (stem + ending) for ending in _PIN_ENDINGS]
    is_commit = _COMMIT.fullmatch(key["revision"] or "")
    if is_commit and (pin := _first_stored(paths[:1])):
        return pin
    try:
        pin = from_hub()
        write_atomically(paths[0], json.dumps(pin))
    except UnavailableError:
        if not (pin := _first_stored(paths) or from_cache()):
            raise
        if not is_commit:
            _log.warning(
                "Warning: the hub didn't supply %r, so the cached commit %s is used. The branch "
                "%r may have moved since.",
                repository,
                _commit_of(pin),
                key["revision"] or "main",
            )
    return pin


def _first_stored(paths: list[Path]) -> Pin | None:
    return next((json.loads(path.read_bytes()) for path in paths if path.is_file()), None)


def _commit_of(pin: Pin) -> str:
    """A group of tasks has a pin for each part, and all are of one commit."""
    return str((pin if "sha256" in pin else next(iter(pin.values())))["revision"])


def _downloaded_model(
    model: str, revision: str | None, access: Access, loaded: Listing
) -> Pin | None:
    """A model that another tool downloaded has no pin of ours."""
    from huggingface_hub import try_to_load_from_cache

    cached = (
        try_to_load_from_cache(model, name, access.cache_folder, revision)
        for name in ("config.json", ADAPTER)
    )
    config = next((path for path in cached if isinstance(path, str)), None)
    if not config:
        return None
    snapshot = Path(config).parent
    names = loaded(model, ModelContents.of_folder(snapshot))
    if not any(map(is_weights, names)):
        return None
    hashes = {name: access.sha256(snapshot / name) for name in names}
    return {"revision": snapshot.name, "sha256": hashes}


def _hub_model(model: str, revision: str | None, access: Access, loaded: Listing) -> Pin:
    info = ask_hub("model", model, revision)
    listing = [file.rfilename for file in info.siblings]
    repository = Repository("model", model, info.sha, access)
    contents = ModelContents.of_listing(listing, lambda name: repository.fetch(name, None))
    names = loaded(model, contents)
    return {"revision": info.sha, "sha256": _hub_hashes(info, names, repository)}


def _hub_data(data: Data, splits: list[str], access: Access) -> Pin:
    return _hub_files(ask_hub("dataset", str(data.hub), data.revision), data, splits, access)


def _hub_files(info: Any, data: Data, splits: list[str], access: Access) -> Pin:
    listing = [file.rfilename for file in info.siblings]
    configs = (info.card_data or {}).get("configs") or []
    files = {split: _split_files(data, split, listing, configs) for split in splits}
    names = [name for names in files.values() for name in names]
    repository = Repository("dataset", str(data.hub), info.sha, access)
    return {"revision": info.sha, "files": files, "sha256": _hub_hashes(info, names, repository)}


def _hub_hashes(info: Any, names: list[str], repository: Repository) -> dict[str, str]:
    """The hub states the hashes of large files, so planning downloads no weights."""
    stated = {file.rfilename: file.lfs.sha256 for file in info.siblings if file.lfs}
    # It can mask those of a gated repository.
    stated = {name: digest for name, digest in stated.items() if _SHA256.fullmatch(digest)}
    return {
        name: stated.get(name) or repository.access.sha256(repository.fetch(name, None))
        for name in names
    }
