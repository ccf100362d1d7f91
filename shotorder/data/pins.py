"""Resolve a study's model and data to exact revisions and file hashes."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from shotorder.atomic import write_atomically
from shotorder.data.files import Access, Folder, Repository, ask_hub
from shotorder.data.hub_splits import split_files
from shotorder.data.model_contents import ADAPTER, ModelContents, is_weights
from shotorder.data.tables import check_data_size
from shotorder.errors import ChangedFileError, InputError, UnavailableError, suggest
from shotorder.hashing import sha256_text
from shotorder.study.load import REFERENCE_PLAN
from shotorder.study.schema import Data, Model

Pin = dict[str, Any]
_COMMIT = re.compile("[0-9a-f]{40}")
_SHA256 = re.compile("[0-9a-f]{64}")


def pin_model(model: Model, base: Path, access: Access) -> Model:
    folder = base / Path(model.id).expanduser()
    if folder.is_dir():
        if model.revision:
            raise InputError(f"model.id {model.id!r} is a folder, so remove model.revision")
        names = _loaded_files(model, ModelContents.of_folder(folder))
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


def with_format1_pins(model: Model) -> Model:
    """For a run that began in format 1, and is resumed from its study file."""
    if not (pinned := model.sha256):
        return model
    names = ModelContents.of_listing(list(pinned), Path).usual()
    return model.model_copy(update={"sha256": {name: pinned[name] for name in names}})


def _loaded_files(model: Model, contents: ModelContents) -> list[str]:
    if contents.has(ADAPTER):
        raise InputError(
            f"model.id: {model.id} has a PEFT adapter ({ADAPTER}), and adapters aren't supported.\n"
            "Save the model with the adapter merged in (`merge_and_unload`), or without it, in a "
            "folder of its own."
        )
    names = contents.loaded()
    if missing := [name for name in names if not contents.has(name)]:
        raise InputError(f"model.id: {model.id} lacks {missing[0]}, which its other files name")
    return names


def pin_data(data: Data, base: Path, access: Access) -> Data:
    splits = _splits(data)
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
    elif named := _among_given(data, splits):
        pin = {"files": named, "sha256": given}
    else:
        key = data.model_dump(include={"hub", "config", "revision", "pool", "items"})
        key |= {"files": data.files} if data.files else {}
        pin = _remembered("data", key, access, lambda: _hub_data(data, splits, access))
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
            return {name: _hub_files(info, x, _splits(x), access) for name, x in parts.items()}

        pins = _remembered("data", {"parts": key, "revision": first.revision}, access, resolve)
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
            return {split: split_files(data, split, list(data.sha256), []) for split in splits}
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


def _remembered(section: str, key: Pin, access: Access, resolve: Callable[[], Pin]) -> Pin:
    """Pins stay in the cache, so that a prepared study needs no hub. A branch is asked anew."""
    shipped = json.loads(REFERENCE_PLAN.read_bytes())["study"][section]
    if all(shipped.get(name) == value for name, value in key.items()):
        return {name: shipped[name] for name in ("revision", "files", "sha256") if name in shipped}
    folder, stem = access.cache_folder / ".shotorder", sha256_text(json.dumps(key))
    # Format 1 chose files by other rules, so its pins serve only while the hub can't be asked.
    stored, earlier = folder / f"{stem}.2.json", folder / f"{stem}.json"
    if not (stored.is_file() and _COMMIT.fullmatch(key["revision"] or "")):
        try:
            write_atomically(stored, json.dumps(resolve()))
        except UnavailableError:
            if not (stored.is_file() or earlier.is_file()):
                raise
    return dict(json.loads((stored if stored.is_file() else earlier).read_bytes()))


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
        names = _loaded_files(model, ModelContents.of_folder(snapshot))
        hashes = {name: access.sha256(snapshot / name) for name in names}
        return {"revision": snapshot.name, "sha256": hashes}
    listing = [file.rfilename for file in info.siblings]
    repository = Repository("model", model.id, info.sha, access)
    contents = ModelContents.of_listing(listing, lambda name: repository.fetch(name, None))
    names = _loaded_files(model, contents)
    return {"revision": info.sha, "sha256": _hub_hashes(info, names, repository)}


def _hub_data(data: Data, splits: list[str], access: Access) -> Pin:
    return _hub_files(ask_hub("dataset", str(data.hub), data.revision), data, splits, access)


def _hub_files(info: Any, data: Data, splits: list[str], access: Access) -> Pin:
    listing = [file.rfilename for file in info.siblings]
    configs = (info.card_data or {}).get("configs") or []
    files = {split: split_files(data, split, listing, configs) for split in splits}
    names = [name for each in files.values() for name in each]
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
