"""Find a pinned file in a folder, the cache, `--from` or on the hub, and check its hash."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from shotorder.errors import ChangedFileError, InputError, UnavailableError, first_line
from shotorder.hashing import sha256_file

# A file system's clock ticks this slowly at worst, and two writes in one tick look like one.
_TICK_NS = 2 * 10**9


class _Stamp(NamedTuple):
    """What a write or a replacement changes. A program can reset `modified`, not `changed`."""

    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, path: Path) -> "_Stamp":
        stat = path.stat()
        return cls(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@dataclass(frozen=True)
class Access:
    """What the command line, and never a study or plan, says about files and trust."""

    cache: Path | None = None
    supplied: Path | None = None
    allow_remote_code: bool = False
    allow_task_code: bool = False
    allow_code: bool = False
    # The study's functions by name: those given through the API, and those loaded so far.
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict, repr=False)
    _hashes: dict[tuple[Path, _Stamp], str] = field(default_factory=dict, repr=False)
    # For each open `reading`, the files that were checked in it, with their stamps and pins.
    _readings: list[dict[Path, tuple[_Stamp, str]]] = field(default_factory=list, repr=False)

    @property
    def cache_folder(self) -> Path:
        from huggingface_hub import constants

        return self.cache or Path(constants.HF_HUB_CACHE)

    def for_elsewhere(self) -> "Access":
        """Make a copy for a process in another working folder, which hashes the files itself."""
        cache, supplied = (path and path.resolve() for path in (self.cache, self.supplied))
        return replace(self, cache=cache, supplied=supplied, functions={}, _hashes={}, _readings=[])

    def sha256(self, path: Path) -> str:
        stamp = _Stamp.of(path)
        key = (path.resolve(), stamp)
        if key in self._hashes:
            return self._hashes[key]
        is_settled = abs(time.time_ns() - stamp.changed) > _TICK_NS
        digest = sha256_file(path)
        if is_settled:
            self._hashes[key] = digest
        return digest

    def checked(self, path: Path, pinned: str | None, remedy: str) -> Path:
        if not pinned:
            return path
        stamp = _Stamp.of(path)
        if (actual := self.sha256(path)) != pinned:
            raise ChangedFileError(
                f"{path} has SHA-256 {actual[:16]}..., but {pinned[:16]}... is pinned. {remedy}"
            )
        for files in self._readings:
            files.setdefault(path, (stamp, pinned))
        return path

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Fail at the end of the block if a file that was checked in it has been written since.

        So what the block read is what is pinned, even if the file was put back in between.
        """
        self._readings.append({})
        try:
            yield
        finally:
            for path, (stamp, pinned) in self._readings.pop().items():
                if not (
                    path.is_file() and _Stamp.of(path) == stamp and self.sha256(path) == pinned
                ):
                    raise ChangedFileError(
                        f"{path} changed while it was being read. Restore it, and try again."
                    ) from None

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
            _refuse_gated(self.kind, self.id, error)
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
        _refuse_gated(kind, repository, error)
        raise UnavailableError(
            f"The {kind} {repository!r} is not local or cached, and the hub didn't supply it: "
            f"{first_line(error)}\nCheck the name and revision, set HF_TOKEN if it is private, and "
            "run `shotorder prepare` online."
        ) from None


def _refuse_gated(kind: str, repository: str, error: Exception) -> None:
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

    # A token without the right to read gated repositories gets a plain 403, inside another error.
    causes = [cause for cause in (error, error.__cause__) if isinstance(cause, HfHubHTTPError)]
    if any(
        isinstance(cause, GatedRepoError) or cause.response.status_code == 403 for cause in causes
    ):
        raise UnavailableError(
            f"The {kind} {repository} is gated or restricted, and the hub refuses you its files.\n"
            "Accept its terms on its hub page, then set HF_TOKEN to a token that may read it."
        ) from None


def points_outside(name: str) -> bool:
    """Whether `name` could lead out of the folder or repository that it is relative to."""
    return name.startswith("/") or "\\" in name or ":" in name or ".." in name.split("/")


def _refuse_escapes(names: Iterable[str]) -> None:
    if name := next(filter(points_outside, names), None):
        raise InputError(f"{name!r} points outside its hub repository; correct the study")
