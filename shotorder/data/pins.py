"""Resolve a study's model and data to exact revisions and file hashes."""

import json
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from shotorder.atomic import write_atomically
from shotorder.data.adapters import PREFIX, AdapterContents, read_settings
from shotorder.data.files import Access, Folder, Repository, ask_hub
from shotorder.data.hub_splits import split_files
from shotorder.data.model_contents import ADAPTER, ModelContents, is_weights
from shotorder.data.tables import check_data_size
from shotorder.errors import ChangedFileError, InputError, UnavailableError, brief, suggest
from shotorder.hashing import sha256_text
from shotorder.study.load import REFERENCE_PLAN
from shotorder.study.schema import Data, Model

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


def pin_model(model: Model, base: Path, access: Access) -> Model:
    pin = _pin_files("model.id", model.id, model.revision, base, access, _loaded_files)
    if "config.json" not in pin["sha256"] or not any(map(is_weights, pin["sha256"])):
        raise InputError(f"model.id: {model.id!r} has no config.json with Transformers weights")
    if model.adapter:
        own = _pin_files(
            "model.adapter", model.adapter, model.adapter_revision, base, access, _adapter_files
        )
        hashes = {PREFIX + name: digest for name, digest in own["sha256"].items()}
        pin = pin | {"sha256": pin["sha256"] | hashes, "adapter_revision": own.get("revision")}
    _check_given(model.sha256, pin, "model")
    return model.model_copy(update=pin)


def _pin_files(
    key: str, name: str, revision: str | None, base: Path, access: Access, listing: Listing
) -> Pin:
    """Of the folder or repository that the study's `key` names."""
    folder = base / Path(name).expanduser()
    if folder.is_dir():
        if revision:
            remove = "model.revision" if key == "model.id" else f"{key}_revision"
            raise InputError(f"{key} {name!r} is a folder, so remove {remove}")
        names = listing(name, ModelContents.of_folder(folder))
        return {"sha256": {each: access.sha256(folder / each) for each in names}}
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
    found = AdapterContents(adapter, contents)
    names = found.loaded()
    found.refuse_unsupported()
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
            return {name: _hub_files(info, x, _splits(x), access) for name, x in parts.items()}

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
