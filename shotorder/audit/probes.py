"""The audit's own probes, and its check of those that the model wrote."""

import json
from pathlib import Path
from typing import Any

from shotorder.audit.examples import shuffled
from shotorder.audit.log import AuditLog, digest
from shotorder.audit.rows import Source
from shotorder.data.tables import Row
from shotorder.errors import InputError
from shotorder.store.folder import GENERATED, GENERATED_TEXT, RunFolder, read_json
from shotorder.store.formats import Condition
from shotorder.study.schema import RowId, StudyConfig


def planned_probes(
    study: StudyConfig, like: Row, pool: Source, ids: list[RowId], barred: set[str]
) -> dict[str, Row]:
    """Each probe's id and row: `like` emptied, or one of `ids` whose text isn't `barred`."""
    found = {}
    if "content-free" in study.probes:
        for number, filler in enumerate(["N/A", "", "[MASK]"]):
            found[f"content-free:{number}"] = _emptied(like, filler)
    wanted = len(found) + study.probing.pool_rows
    for row_id in shuffled(ids, study.probing.seed) if "pool" in study.probes else []:
        if len(found) == wanted:
            break
        if pool.text(row_id) not in barred:
            barred = barred | {pool.text(row_id)}
            found[f"pool:{row_id}"] = pool.rows[row_id]
    return found


def _emptied(value: Any, filler: str) -> Any:
    match value:
        case dict():
            return dict(zip(value, _emptied(list(value.values()), filler), strict=True))
        case list():
            return [_emptied(each, filler) for each in value]
    return filler


def generated_probes(
    folder: RunFolder, private: Path | None, conditions: list[Condition], log: AuditLog
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The frozen probes' ids by group, and their questions if the private folder is here."""
    frozen = read_json(folder.path / GENERATED)
    if private and not (private / GENERATED_TEXT).is_file():
        raise InputError(f"--private {private} has no {GENERATED_TEXT}; name the run's own folder")
    kept = read_json(private / GENERATED_TEXT) if private else None
    groups = {each.name: each.group for each in conditions if each.group}
    try:
        ids = {name: [str(each["id"]) for each in own] for name, own in frozen["probes"].items()}
        log.compare(GENERATED, "the groups", sorted(ids), sorted(set(groups.values())))
        if not kept:
            return ids, {}
        hashes = {name: digest(text) for name, text in kept["samples"].items()}
        log.compare(GENERATED, "samples", frozen["samples"], hashes)
        for group, own in frozen["probes"].items():
            for probe in own:
                place, text = f"{GENERATED}, probe {json.dumps(probe['id'])}", kept["probes"]
                log.compare(place, "sha256", probe["sha256"], digest(text[probe["id"]]))
                source = probe["condition"]
                if groups[source] != group or text[probe["id"]] not in kept["samples"][source]:
                    log.add(place, "the model didn't write this after an order of its set")
        return ids, kept["probes"]
    except (KeyError, TypeError, AttributeError):
        log.add(GENERATED, f"it or {GENERATED_TEXT} lacks a field or a probe")
        return {}, {}
