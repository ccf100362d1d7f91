"""A model's pinned files, checked before Transformers reads them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from shotorder.data.files import Access, Folder, Repository
from shotorder.data.pins import is_weights, model_files
from shotorder.data.templates import with_fixed_date
from shotorder.errors import ChangedFileError, InputError, first_line
from shotorder.study.schema import StudyConfig


@dataclass(frozen=True)
class ModelFiles:
    study: StudyConfig
    base: Path
    access: Access
    format: int

    @cached_property
    def _place(self) -> Folder | Repository:
        model = self.study.model
        if model.revision:
            return Repository("model", model.id, model.revision, self.access)
        config = self.access.find_supplied("config.json", (model.sha256 or {}).get("config.json"))
        return Folder(
            config.parent if config else self.base / Path(model.id).expanduser(), self.access
        )

    @property
    def has_weights(self) -> bool:
        return all(map(self._place.has, filter(is_weights, self.study.model.sha256 or {})))

    def folder(self, *, weights: bool) -> Path:
        pinned = self.study.model.sha256 or {}
        folder = self._place.fetch("config.json", pinned.get("config.json")).parent
        for name, digest in pinned.items():
            if weights or not is_weights(name):
                self._place.fetch(name, digest)
                self.access.checked(folder / name, digest, "Keep a model's files in one folder.")
        for name in model_files(path.name for path in folder.iterdir()):
            if name not in pinned and (weights or not is_weights(name)):
                raise ChangedFileError(f"{folder / name} is not among the pinned files; remove it")
        return folder

    def load(self, loader: Any, *, weights: bool = False, **options: Any) -> Any:
        """Call a Transformers `from_pretrained` on the checked files."""
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder, trusted = self.folder(weights=weights), self.access.allow_remote_code
        try:
            return loader.from_pretrained(
                folder, local_files_only=True, trust_remote_code=trusted, **options
            )
        except Exception as error:  # Each file format has a parser with its own exceptions.
            if "trust_remote_code" in str(error):
                problem = "runs code of its own. If you trust it, pass --allow-remote-code."
            else:
                problem = f"can't be loaded: {first_line(error)}"
            raise InputError(f"The model {self.study.model.id} {problem}") from None

    def load_tokenizer(self) -> Any:
        import transformers

        tokenizer = self.load(transformers.AutoTokenizer)
        if self.study.prompt.chat and tokenizer.chat_template:
            tokenizer.chat_template = with_fixed_date(tokenizer.get_chat_template())
        return tokenizer
