"""The earlier run that `--reuse` names: whether it is sound, and whether it had the same model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from shotorder.backends.interface import Reply
from shotorder.errors import InputError
from shotorder.hashing import sha256_file, sha256_text
from shotorder.running.attempt import is_private_folder_of
from shotorder.running.ledger import whole_lines
from shotorder.running.reply_log import CallKey, reply_of
from shotorder.store.documents import SavedReply
from shotorder.store.folder import HASHED, PLAN, REPLIES, REQUESTS, RunFolder
from shotorder.store.formats import Manifest, Plan
from shotorder.store.reuse import SavedRequest
from shotorder.study.request import published
from shotorder.study.schema import StudyConfig

_SETUP: Any = {"model": {"id", "sha256", "dtype"}, "prompt": {"chat_options"}, "generation": True}
# These change how a reply is read or how many are asked for. Any other key can change a reply.
_READING = {f"generation.{key}" for key in ("extract", "match", "repairs", "repeats")}
# The other failures are the endpoint's, and asking again may mend them.
_OF_THE_MODEL = (None, "cut-off", "refused")


def setup_of(plan: Plan, settings: Mapping[str, Any], study: StudyConfig) -> dict[str, Any]:
    """All that a whole run has in common and that can change a score or a reply, by study key.

    `study` stands in for the plan's, with or without the request's private fields.
    """
    sections = study.model_dump(include=_SETUP)
    setup = {f"{name}.{key}": x for name, own in sections.items() for key, x in (own or {}).items()}
    setup["model.attention"] = settings["attention"]
    setup["model.bos"] = plan.tokenization.start_tokens
    if setup["model.sha256"]:
        del setup["model.id"]
    if setup.get("generation.temperature") == 0:
        del setup["generation.seed"]
    return {key: value for key, value in setup.items() if key not in _READING}


def reply_sha256(reply: Reply) -> str:
    return sha256_text(f"{reply.failure or ''}\n{reply.text}")


@dataclass(frozen=True)
class EarlierRun:
    folder: RunFolder
    plan: Plan
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "EarlierRun":
        """It may be unfinished, failed or a smoke run. One that can't be trusted is refused."""
        folder = RunFolder.open(path)
        manifest = folder.manifest()
        if manifest.parity_failed:
            raise InputError(f"--reuse: {path} failed its check against lm-eval; run without it")
        if manifest.status == "planned":
            raise InputError(f"--reuse: {path} is only a plan, with no score or reply")
        # A run that was killed never hashed its files.
        for name in (PLAN,) if manifest.status == "running" else (PLAN, *HASHED):
            pinned = manifest.plan_sha256 if name == PLAN else manifest.sha256.get(name)
            if pinned != (sha256_file(path / name) if (path / name).is_file() else None):
                raise InputError(f"--reuse: {path / name} changed after the run; restore it")
        return cls(folder, folder.plan(), manifest)

    def differences(self, plan: Plan, settings: dict[str, Any]) -> list[str]:
        """The settings that keep a run of `plan` from taking anything."""
        ours, theirs = (
            setup_of(x, its_settings, published(x.study))
            for x, its_settings in ((plan, settings), (self.plan, self.manifest.settings))
        )
        if plan.record_kind != self.plan.record_kind:
            return ["generation"]
        return [key for key in ours if key in theirs and ours[key] != theirs[key]]

    def has_prompts_of(self, plan: Plan) -> bool:
        ours, theirs = (
            (x.study.judge, x.items, [(y.name, y.prompts_sha256) for y in x.conditions])
            for x in (plan, self.plan)
        )
        return ours == theirs

    @cached_property
    def replies(self) -> dict[str | None, dict[CallKey, Reply]]:
        """What the model wrote, without its cost, by the hash of its request if that was kept."""
        private = self.folder.path / (self.manifest.private_folder or "")
        if not is_private_folder_of(private, self.manifest):
            raise InputError(
                f"--reuse: the replies of {self.folder.path} aren't in {private.resolve()}; "
                "put its private folder back there"
            )
        requests = {x.key: x for _, x in whole_lines(private / REQUESTS, SavedRequest)}
        has_hashes = (private / REQUESTS).exists() or not self.folder.is_old
        found: dict[str | None, dict[CallKey, Reply]] = {}
        for _, saved in whole_lines(private / REPLIES, SavedReply):
            key = CallKey(saved.call, saved.item, saved.repeat, saved.attempt)
            reply, request = replace(reply_of(saved), usage=None), requests.get(key)
            if has_hashes and not (request and request.reply_sha256 == reply_sha256(reply)):
                raise InputError(
                    f"--reuse: {REPLIES} or {REQUESTS} in {private.resolve()} changed after the "
                    "run; restore it"
                )
            if reply.failure in _OF_THE_MODEL:
                found.setdefault(request.request_sha256 if request else None, {})[key] = reply
        return found
