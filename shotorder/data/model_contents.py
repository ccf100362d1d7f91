"""Which files of a folder or repository Transformers reads when it loads a model."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from shotorder.data.files import points_outside
from shotorder.errors import InputError, brief

ADAPTER = "adapter_config.json"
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
        return cls(lambda subfolder: [x for x in names if posixpath.dirname(x) == subfolder], fetch)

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
            if any(fnmatchcase(posixpath.basename(name), each) for each in patterns)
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
        for name in named or [each for each in _CHECKPOINTS if self.has(each)][:1]:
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
        own = [_inside(each, "auto_map") for each in self.code_references() if "--" not in each]
        subfolders = sorted({posixpath.dirname(each) for each in own})
        modules = [name for each in subfolders for name in self._matching(["*.py"], each)]
        if not modules:
            return
        yield from modules
        for source in filter(self.has, [*modules, *self._configs(), _TOKENIZER_CONFIG]):
            quoted = _QUOTED_FILE.findall(self.path_of(source).read_text("utf-8", "replace"))
            names = {posixpath.normpath(each) for each in quoted if not points_outside(each)}
            yield from filter(self.has, sorted(names.difference(_CHECKPOINTS)))


def _texts(value: Any) -> Iterator[str]:
    """The strings in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _inside(name: str, source: str) -> str:
    if points_outside(name):
        raise InputError(
            f"The model's {source} names {brief(name)}, which is outside its folder and can't be "
            "pinned. Keep a model's files in one folder."
        )
    return posixpath.normpath(name)
