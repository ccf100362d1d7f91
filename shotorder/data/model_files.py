"""A model's files and its adapter's: which ones Transformers reads, and that they are pinned."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from shotorder.data.files import Access, Folder, Repository, points_outside
from shotorder.data.templates import with_fixed_date
from shotorder.errors import ChangedFileError, InputError, brief, first_line, need_full_install
from shotorder.study.schema import StudyConfig

ADAPTER = "adapter_config.json"
# Where sentence-transformers keeps a model's steps, its pooling and its longest input.
EMBEDDING_SETTINGS = ("modules.json", "1_Pooling/config.json", "sentence_bert_config.json")
_CONFIG, _TOKENIZER_CONFIG = "config.json", "tokenizer_config.json"
_TOKENIZER = (
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt"),
    *("*.model", "*.tiktoken", "chat_template.*"),
)
_SETTINGS = (_CONFIG, "generation_config.json", "*.py", *_TOKENIZER)
_WEIGHTS = (
    ("model.safetensors", "model*-of-*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json"),
)
# Transformers takes the first that exists, unless `transformers_weights` names another.
_CHECKPOINTS = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)
_RARE_VOCABULARIES = (
    *("bpe.codes", "byte_maps.json", "dict.txt", "emoji.json", "normalizer.json", "*.spm"),
    *("*.tokenizer", "*_vocab.json", "vocab-*.json", "word_pronunciation.json", "word_shape.json"),
)
_QUOTED_FILE = re.compile(r"""["']([\w./-]{1,200}\.\w{1,20})["']""")
# What an adapter's names start with in `model.sha256`.
PREFIX = "adapter:"
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# Others change the input or the forward pass, and not just the layers.
_KINDS = ("LORA", "IA3")
_CAUSAL = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_OWN_CODE = "runs code of its own. If you trust it, pass --allow-remote-code."


def is_weights(name: str) -> bool:
    return name.endswith((".safetensors", ".bin"))


@dataclass(frozen=True)
class ModelContents:
    """A model's files. Every name is relative to its folder, with forward slashes."""

    # The files directly inside a subfolder, where "" is the model's own.
    files_in: Callable[[str], list[str]]
    path_of: Callable[[str], Path]

    @classmethod
    def of_folder(cls, folder: Path) -> "ModelContents":
        @cache
        def files_in(subfolder: str) -> list[str]:
            paths = (folder / subfolder).glob("*")
            return [posixpath.join(subfolder, path.name) for path in paths if path.is_file()]

        return cls(files_in, folder.joinpath)

    @classmethod
    def of_listing(cls, names: list[str], fetch: Callable[[str], Path]) -> "ModelContents":
        return cls(
            lambda subfolder: [name for name in names if posixpath.dirname(name) == subfolder],
            fetch,
        )

    def has(self, name: str) -> bool:
        return name in self.files_in(posixpath.dirname(name))

    def loaded(self) -> list[str]:
        """The files that loading reads. One that a setting or an index names may be absent."""
        names = [*self._usual(), *self._checkpoint(), *self._configs(), *self._tokenizer_files()]
        return list(dict.fromkeys([*names, *self._code()]))

    def _usual(self) -> list[str]:
        return self._matching(_SETTINGS) + next(filter(None, map(self._matching, _WEIGHTS)), [])

    def tokenizer(self) -> list[str]:
        """A tokenizer's files, where a folder has one but no model."""
        if not self.has(_TOKENIZER_CONFIG):
            return []
        return [*self._matching([_CONFIG, "*.py", *_TOKENIZER]), *self._tokenizer_files()]

    def code_references(self) -> list[str]:
        """The model's own classes, each as `module.Class` or `repository--module.Class`."""
        references: list[str] = []
        for name in (*self._configs(), _TOKENIZER_CONFIG):
            references += _texts(self._settings(name).get("auto_map"))
        return references

    def _matching(self, patterns: Iterable[str], subfolder: str = "") -> list[str]:
        return sorted(
            name
            for name in self.files_in(subfolder)
            if any(fnmatchcase(posixpath.basename(name), pattern) for pattern in patterns)
        )

    def _settings(self, name: str) -> dict[str, Any]:
        """Nothing for an absent or malformed file, which loading reports in its own words."""
        if not self.has(name):
            return {}
        try:
            settings = json.loads(self.path_of(name).read_bytes())
        except (ValueError, RecursionError):
            return {}
        return settings if isinstance(settings, dict) else {}

    def _named(self, source: str, key: str) -> list[str]:
        """The files that `key` names in the JSON file `source`."""
        names = set(_texts(self._settings(source).get(key)))
        return sorted(_inside(name, source) for name in names)

    def _configs(self) -> list[str]:
        """config.json, and those that replace it in some versions of Transformers."""
        return list(filter(self.has, [_CONFIG, *self._named(_CONFIG, "configuration_files")]))

    def _checkpoint(self) -> Iterator[str]:
        named = [x for name in self._configs() for x in self._named(name, "transformers_weights")]
        for name in (
            named or [checkpoint for checkpoint in _CHECKPOINTS if self.has(checkpoint)][:1]
        ):
            yield name
            if name.endswith(".index.json"):
                yield from self._named(name, "weight_map")

    def _tokenizer_files(self) -> Iterator[str]:
        yield from self._matching(_RARE_VOCABULARIES)
        yield from self._matching(["*.jinja"], "additional_chat_templates")
        yield from filter(self.has, self._named(_TOKENIZER_CONFIG, "fast_tokenizer_files"))
        if not self.has("tokenizer.json"):
            yield from self._matching(["tekken.json"])

    def _code(self) -> Iterator[str]:
        """The model's own modules, and each file whose name they or its settings quote."""
        yield from self._matching(["*.py", "requirements.txt"], "custom_generate")
        own = [
            _inside(reference, "auto_map")
            for reference in self.code_references()
            if "--" not in reference
        ]
        subfolders = sorted({posixpath.dirname(module) for module in own})
        modules = [name for subfolder in subfolders for name in self._matching(["*.py"], subfolder)]
        if not modules:
            return
        yield from modules
        for source in filter(self.has, [*modules, *self._configs(), _TOKENIZER_CONFIG]):
            quoted = _QUOTED_FILE.findall(self.path_of(source).read_text("utf-8", "replace"))
            names = {posixpath.normpath(path) for path in quoted if not points_outside(path)}
            yield from filter(self.has, sorted(names.difference(_CHECKPOINTS)))


def _texts(value: Any) -> Iterator[str]:
    """The strings in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _inside(name: str, source: str) -> str:
    if points_outside(name):
        raise InputError(
            f"The model's {source} names {brief(name)}, which is outside its folder and can't be "
            "pinned. Keep a model's files in one folder."
        )
    return posixpath.normpath(name)


def _of_model(pins: dict[str, str] | None) -> dict[str, str]:
    return {name: x for name, x in (pins or {}).items() if not name.startswith(PREFIX)}


def of_adapter(pins: dict[str, str] | None) -> dict[str, str]:
    prefixed = {name: x for name, x in (pins or {}).items() if name.startswith(PREFIX)}
    return {name.removeprefix(PREFIX): digest for name, digest in prefixed.items()}


@dataclass(frozen=True)
class AdapterContents:
    name: str
    contents: ModelContents

    def loaded(self) -> list[str]:
        """Its settings, its weights, and any tokenizer that it was trained with."""
        weights = list(filter(self.contents.has, _ADAPTER_WEIGHTS))[:1]
        if not (self.contents.has(ADAPTER) and weights):
            raise InputError(f"The adapter {self.name} needs {ADAPTER} and {_ADAPTER_WEIGHTS[0]}")
        return [ADAPTER, *weights, *self.contents.tokenizer()]

    def refuse_unsupported(self) -> None:
        settings = read_settings(self.contents.path_of(ADAPTER))
        kind = "aLoRA" if settings.get("alora_invocation_tokens") else settings.get("peft_type")
        if kind not in _KINDS or settings.get("layer_replication"):
            raise InputError(
                f"The adapter {self.name} is of the kind {kind}, or changes the model's shape. "
                "Only plain LoRA and IA3 are loaded; save the model with it merged in."
            )


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{path} is no JSON object") from None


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
        return _of_model(self.study.model.sha256)

    @cached_property
    def _adapter_pinned(self) -> dict[str, str]:
        return of_adapter(self.study.model.sha256)

    @cached_property
    def _source(self) -> Folder | Repository:
        model = self.study.model
        return self._find(model.id, model.revision, "config.json", self._pinned)

    @cached_property
    def _adapter_source(self) -> Folder | Repository:
        model = self.study.model
        return self._find(str(model.adapter), model.adapter_revision, ADAPTER, self._adapter_pinned)

    def _find(
        self, name: str, revision: str | None, settings: str, pinned: dict[str, str]
    ) -> Folder | Repository:
        if revision:
            return Repository("model", name, revision, self.access)
        path = self.access.find_supplied(settings, pinned.get(settings))
        return Folder(path.parent if path else self.base / Path(name).expanduser(), self.access)

    @property
    def has_weights(self) -> bool:
        has_own = all(map(self._source.has, filter(is_weights, self._pinned)))
        return has_own and all(
            self._adapter_source.has(x) for x in self._adapter_pinned if is_weights(x)
        )

    def float32_bytes(self) -> int:
        """About what the weights take in float32. Files are taken as 16-bit unless they say so."""
        folder, names = self.folder(weights=True), self._pinned
        size = sum((folder / name).stat().st_size for name in filter(is_weights, names))
        return size if "float32" in str(self.causal_config().dtype) else 2 * size

    def folder(self, *, weights: bool) -> Path:
        """The base model's. An adapter's files are fetched and checked too."""
        folder = self._fetched(self._source, "config.json", self._pinned, weights)
        self._refuse_unpinned(folder, weights)
        if self.study.model.adapter or self._adapter_pinned:
            self.adapter_folder(weights=weights)
        return folder

    def adapter_folder(self, *, weights: bool) -> Path:
        pinned, name = self._adapter_pinned, str(self.study.model.adapter)
        folder = self._fetched(self._adapter_source, ADAPTER, pinned, weights)
        contents = ModelContents.of_folder(folder)
        adapter_contents = AdapterContents(name, contents)
        adapter_contents.refuse_unsupported()
        _refuse_beyond(
            pinned,
            adapter_contents.loaded() if weights else [ADAPTER, *contents.tokenizer()],
            folder,
        )
        return folder

    def _fetched(
        self, source: Folder | Repository, settings: str, pinned: dict[str, str], weights: bool
    ) -> Path:
        folder = source.fetch(settings, pinned.get(settings)).parent
        for name, digest in pinned.items():
            if weights or not is_weights(name):
                source.fetch(name, digest)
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
        if foreign := [reference for reference in contents.code_references() if "--" in reference]:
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
    def has_custom_code(self) -> bool:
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
        need_full_install("A local model")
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
