"""Find a pinned file in a folder, the cache, `--from` or on the hub, and check its hash."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from shotorder.errors import ChangedFileError, InputError, UnavailableError, first_line
from shotorder.hashing import sha256_file


@dataclass(frozen=True)
class Access:
    """What the command line, and never a study or plan, says about files and trust."""

    cache: Path | None = None
    supplied: Path | None = None
    allow_remote_code: bool = False
    allow_task_code: bool = False
    _hashes: dict[tuple[Path, int, int], str] = field(default_factory=dict, repr=False)

    @property
    def cache_folder(self) -> Path:
        from huggingface_hub import constants

        return self.cache or Path(constants.HF_HUB_CACHE)

    def for_elsewhere(self) -> "Access":
        """For a process with another working folder, which must hash the files itself."""
        cache, supplied = (each and each.resolve() for each in (self.cache, self.supplied))
        return replace(self, cache=cache, supplied=supplied, _hashes={})

    def sha256(self, path: Path) -> str:
        stat = path.stat()
        key = (path.resolve(), stat.st_size, stat.st_mtime_ns)
        if key not in self._hashes:
            self._hashes[key] = sha256_file(path)
        return self._hashes[key]

    def checked(self, path: Path, pinned: str | None, remedy: str) -> Path:
        if pinned and (actual := self.sha256(path)) != pinned:
            raise ChangedFileError(
                f"{path} has SHA-256 {actual[:16]}..., but {pinned[:16]}... is pinned. {remedy}"
            )
        return path

    def find_supplied(self, name: str, pinned: str | None) -> Path | None:
        if not (self.supplied and pinned):
            return None
        if not self.supplied.is_dir():
            raise InputError(f"--from {self.supplied}: no such folder")
        paths = sorted(path for path in self.supplied.rglob("*") if path.is_file())
        paths.sort(key=lambda path: path.name != PurePosixPath(name).name)
        return next((path for path in paths if self.sha256(path) == pinned), None)


@dataclass(frozen=True)
class Folder:
    """Local files, named relative to `base`."""

    base: Path
    access: Access

    def fetch(self, name: str, pinned: str | None) -> Path:
        path = self.access.find_supplied(name, pinned) or self.base / Path(name).expanduser()
        if not path.is_file():
            remedy = "Pass --from DIR with a copy." if pinned else "Paths start at the study file."
            raise UnavailableError(f"{path}: no such file. {remedy}")
        return self.access.checked(path, pinned, "Restore it, or pass --from DIR with a copy.")

    def has(self, name: str) -> bool:
        return (self.base / name).is_file()


@dataclass(frozen=True)
class Repository:
    """A hub repository at one commit."""

    kind: str
    id: str
    revision: str
    access: Access

    def fetch(self, name: str, pinned: str | None) -> Path:
        path = self._cached(name)
        if not path.is_file() and (supplied := self.access.find_supplied(name, pinned)):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(path.name + ".partial")
            shutil.copyfile(supplied, partial)
            partial.replace(path)
        if not path.is_file():
            path = self._download(name, pinned)
        return self.access.checked(path, pinned, "Delete it to fetch it again, or correct the pin.")

    def has(self, name: str) -> bool:
        return self._cached(name).is_file()

    def _cached(self, name: str) -> Path:
        from huggingface_hub.file_download import repo_folder_name

        _refuse_escapes([self.id, self.revision, name])
        repository = repo_folder_name(repo_id=self.id, repo_type=self.kind)
        return self.access.cache_folder / repository / "snapshots" / self.revision / name

    def _download(self, name: str, pinned: str | None) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(
                hf_hub_download(
                    self.id,
                    name,
                    repo_type=self.kind,
                    revision=self.revision,
                    cache_dir=self.access.cache_folder,
                )
            )
        except hub_errors() as error:
            if self.access.supplied and pinned:
                remedy = f"No file under {self.access.supplied} has its SHA-256, {pinned[:16]}..."
            else:
                remedy = "Run `shotorder prepare` online, or with --from DIR where DIR has a copy."
            raise UnavailableError(
                f"{name} of {self.id} is neither cached nor reachable ({type(error).__name__}).\n"
                + remedy
            ) from None


def hub_errors() -> tuple[type[Exception], ...]:
    from httpx2 import HTTPError

    return (OSError, ValueError, HTTPError)


def ask_hub(kind: str, repository: str, revision: str | None) -> Any:
    from huggingface_hub import HfApi

    try:
        return HfApi().repo_info(repository, repo_type=kind, revision=revision, files_metadata=True)
    except hub_errors() as error:
        raise UnavailableError(
            f"The {kind} {repository!r} is not local or cached, and the hub didn't supply it: "
            f"{first_line(error)}\nCheck the name and revision, and run `shotorder prepare` online."
        ) from None


def _refuse_escapes(names: Iterable[str]) -> None:
    for name in names:
        if name.startswith("/") or "\\" in name or ":" in name or ".." in name.split("/"):
            raise InputError(f"{name!r} points outside its hub repository; correct the study")
