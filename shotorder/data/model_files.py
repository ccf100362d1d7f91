"""A model's pinned files, checked before Transformers reads them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from shotorder.data.adapters import AdapterContents, of_adapter, of_model
from shotorder.data.files import Access, Folder, Repository
from shotorder.data.model_contents import ADAPTER, ModelContents, is_weights
from shotorder.data.templates import with_fixed_date
from shotorder.errors import ChangedFileError, InputError, first_line
from shotorder.study.schema import StudyConfig

_CAUSAL = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_OWN_CODE = "runs code of its own. If you trust it, pass --allow-remote-code."


def _refuse_beyond(pinned: dict[str, str], read: list[str], folder: Path) -> None:
    if unpinned := [name for name in read if name not in pinned]:
        raise ChangedFileError(
            f"{folder / unpinned[0]} is not among the pinned files, and loading the model "
            "reads it.\nRemove it if it was added after planning; otherwise run the study anew."
        )


@dataclass(frozen=True)
class ModelFiles:
    study: StudyConfig
    base: Path
    access: Access

    @cached_property
    def _pinned(self) -> dict[str, str]:
        return of_model(self.study.model.sha256)

    @cached_property
    def _adapter_pinned(self) -> dict[str, str]:
        return of_adapter(self.study.model.sha256)

    @cached_property
    def _place(self) -> Folder | Repository:
        model = self.study.model
        return self._find(model.id, model.revision, "config.json", self._pinned)

    @cached_property
    def _adapter_place(self) -> Folder | Repository:
        model = self.study.model
        return self._find(str(model.adapter), model.adapter_revision, ADAPTER, self._adapter_pinned)

    def _find(
        self, name: str, revision: str | None, settings: str, pinned: dict[str, str]
    ) -> Folder | Repository:
        if revision:
            return Repository("model", name, revision, self.access)
        found = self.access.find_supplied(settings, pinned.get(settings))
        return Folder(found.parent if found else self.base / Path(name).expanduser(), self.access)

    @property
    def has_weights(self) -> bool:
        has_own = all(map(self._place.has, filter(is_weights, self._pinned)))
        return has_own and all(
            self._adapter_place.has(x) for x in self._adapter_pinned if is_weights(x)
        )

    def float32_bytes(self) -> int:
        """About what the weights take in float32. Files are taken as 16-bit unless they say so."""
        folder, names = self.folder(weights=True), self._pinned
        size = sum((folder / name).stat().st_size for name in filter(is_weights, names))
        return size if "float32" in str(self.causal_config().dtype) else 2 * size

    def folder(self, *, weights: bool) -> Path:
        """The base model's. An adapter's files are fetched and checked too."""
        folder = self._fetched(self._place, "config.json", self._pinned, weights)
        self._refuse_unpinned(folder, weights)
        if self.study.model.adapter or self._adapter_pinned:
            self.adapter_folder(weights=weights)
        return folder

    def adapter_folder(self, *, weights: bool) -> Path:
        pinned, name = self._adapter_pinned, str(self.study.model.adapter)
        folder = self._fetched(self._adapter_place, ADAPTER, pinned, weights)
        contents = ModelContents.of_folder(folder)
        found = AdapterContents(name, contents)
        found.refuse_unsupported()
        _refuse_beyond(
            pinned, found.loaded() if weights else [ADAPTER, *contents.tokenizer()], folder
        )
        return folder

    def _fetched(
        self, place: Folder | Repository, settings: str, pinned: dict[str, str], weights: bool
    ) -> Path:
        folder = place.fetch(settings, pinned.get(settings)).parent
        for name, digest in pinned.items():
            if weights or not is_weights(name):
                place.fetch(name, digest)
                self.access.checked(folder / name, digest, "Keep a model's files in one folder.")
        return folder

    def _refuse_unpinned(self, folder: Path, weights: bool) -> None:
        contents, pinned = ModelContents.of_folder(folder), self._pinned
        # An adapter beside the model's files would make it another model.
        names = [ADAPTER, *contents.loaded()]
        read = [name for name in names if weights or not is_weights(name)]
        _refuse_beyond(pinned, list(filter(contents.has, read)), folder)
        if not self.access.allow_remote_code:
            return
        if foreign := [each for each in contents.code_references() if "--" in each]:
            raise ChangedFileError(
                f"The model {self.study.model.id} takes code from another repository "
                f"({foreign[0]}), which is not among the pinned files.\nLeave out "
                "--allow-remote-code, or copy the code into its folder and correct its `auto_map`."
            )

    def load(
        self, loader: Any, *, weights: bool = False, from_adapter: bool = False, **options: Any
    ) -> Any:
        """Call a Transformers `from_pretrained` on files that match their pins throughout."""
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with self.access.reading():
            folder, trusted = self.folder(weights=weights), self.access.allow_remote_code
            try:
                loaded = loader.from_pretrained(
                    self.adapter_folder(weights=False) if from_adapter else folder,
                    local_files_only=True,
                    trust_remote_code=trusted,
                    **options,
                )
            except Exception as error:  # Each file format has a parser with its own exceptions.
                needs_trust = "trust_remote_code" in str(error)
                problem = _OWN_CODE if needs_trust else f"can't be loaded: {first_line(error)}"
                raise InputError(f"The model {self.study.model.id} {problem}") from None
        self._refuse_unpinned(folder, weights)
        return loaded

    @property
    def has_own_code(self) -> bool:
        return bool(ModelContents.of_folder(self.folder(weights=False)).code_references())

    def causal_config(self) -> Any:
        """The config, if Transformers can build a causal model from it. Needs no weights."""
        import transformers

        config, name = self.load(transformers.AutoConfig), self.study.model.id
        kind = (config.architectures or ["ForCausalLM"])[0]
        if getattr(config, "is_encoder_decoder", False) or not kind.endswith(_CAUSAL):
            raise InputError(f"model.id: {name} is a {kind}, not a causal model")
        if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return config
        if "AutoModelForCausalLM" not in getattr(config, "auto_map", {}):
            raise InputError(
                f"model.id: {name} has the architecture {config.model_type!r}, which Transformers "
                f"{transformers.__version__} can't load as a causal language model.\nUse a "
                "text-only model, or serve this one and set model.hosted: true."
            )
        if not self.access.allow_remote_code:
            raise InputError(f"The model {name} {_OWN_CODE}")
        return config

    def load_tokenizer(self) -> Any:
        import transformers

        # Otherwise the tokens would depend on whether mistral-common happens to be installed.
        options: dict[str, Any] = {"mistral_format": False}
        # An adapter that was saved with a tokenizer was trained with it, chat template and all.
        has_own = "tokenizer_config.json" in self._adapter_pinned
        if has_own:
            options["config"] = self.load(transformers.AutoConfig)
        tokenizer = self.load(transformers.AutoTokenizer, from_adapter=has_own, **options)
        if self.study.prompt.chat and tokenizer.chat_template:
            tokenizer.chat_template = with_fixed_date(tokenizer.get_chat_template())
        return tokenizer
