"""Count the summary and the manifest's totals again, from the records."""

import math
from typing import Any

from shotorder.audit.derivation import Derivation
from shotorder.audit.log import AuditLog
from shotorder.audit.records import Tally, tolerance_of
from shotorder.store.folder import MANIFEST, SUMMARY
from shotorder.store.formats import Manifest
from shotorder.study.schema import RowId, StudyConfig


def check_summary(
    summary: dict[str, Any], derived: Derivation, items: list[RowId], tally: Tally, log: AuditLog
) -> None:
    """Compare each condition's and contrast's counts in `summary` with `tally` over `items`."""
    study, right = derived.resources.study, tally.right
    widest = 0
    if not study.generation:
        widest = max(len(derived.choices(derived.conditions[0], item)) for item in items)
    conditions, contrasts = summary.get("conditions"), summary.get("contrasts")
    if not (isinstance(conditions, dict) and isinstance(contrasts, list) and len(summary) == 3):
        log.add(SUMMARY, "it must hold `format`, `conditions` and `contrasts`")
        return
    log.compare(SUMMARY, "the list of conditions", sorted(conditions), sorted(tally.predictions))
    for condition in derived.conditions:
        name, values = condition.name, derived.values(condition)
        choices, marks = list(tally.predictions[name].values()), list(right[name].values())
        width = len(values) if values else widest
        counted = {
            "n": len(choices) - choices.count(None),
            "correct": sum(marks),
            "accuracy": sum(marks) / len(marks) if marks else None,
            "predicted": [choices.count(choice) for choice in range(width)],
        }
        if study.judge or study.generation:
            counted |= {"labelled": len(marks), "failed": choices.count(None)}
        log.compare(f"{SUMMARY}, condition {name}", "", conditions.get(name), counted)
    log.compare(SUMMARY, "the number of contrasts", len(contrasts), len(derived.contrasts))
    for stored, (a, b) in zip(contrasts, derived.contrasts, strict=False):
        before, after = tally.predictions[a], tally.predictions[b]
        answers = {item: {before.get(item), after.get(item)} - {None} for item in items}
        flipped = [item for item in items if len(answers[item]) == 2]
        changes = [right[b][item] - right[a][item] for item in right[a].keys() & right[b].keys()]
        numbers = sorted(item for item in flipped if isinstance(item, int))
        expected = {
            "a": a,
            "b": b,
            "gains": changes.count(1),
            "losses": changes.count(-1),
            "flips": len(flipped),
            "flipped": [*numbers, *sorted(item for item in flipped if isinstance(item, str))],
            "delta": sum(changes) / len(changes) if changes else None,
        }
        log.compare(f"{SUMMARY}, contrast {a} to {b}", "", stored, expected)


def check_totals(
    manifest: Manifest, study: StudyConfig, tally: Tally, probes: Tally, log: AuditLog
) -> None:
    """Compare the manifest's counts and verification with the records' and probes' tallies."""
    dtype, is_written = study.model.dtype, study.generation is not None
    counted = {
        "records": tally.records,
        "probe_records": probes.records,
        "near_ties": tally.near_ties + probes.near_ties,
    }
    log.compare(MANIFEST, "", manifest.model_dump(include=set(counted)), counted)
    if is_written:
        claimed_checks = [manifest.verification, manifest.largest_parity_gap]
        log.compare(MANIFEST, "verification", claimed_checks, [None, None])
        return
    noise_dtype = manifest.noise.dtype if manifest.noise else "float32"
    log.compare(MANIFEST, "noise.dtype", noise_dtype, dtype)
    gaps = [each.largest_gap for each in (tally, probes) if each.largest_gap is not None]
    claimed, found = manifest.largest_parity_gap, max(gaps, default=None)
    if claimed is None or found is None or not math.isclose(claimed, found, abs_tol=1e-9):
        log.compare(MANIFEST, "largest_parity_gap", claimed, found)
    if not (verification := manifest.verification):
        log.add(MANIFEST, "it says nothing of verification")
        return
    verified = {
        "records": tally.verified,
        "probe_records": probes.verified,
        "candidates": tally.verified_candidates + probes.verified_candidates,
        "tolerance": tolerance_of(manifest, dtype),
    }
    stored = verification.model_dump(include=set(verified))
    log.compare(MANIFEST, "verification", stored, verified)
    requested = verification.requested
    for what, each in (("records", tally), ("probes", probes)):
        due = min(requested, each.records) if isinstance(requested, int) else 0
        due = each.records if requested == "all" else due
        log.compare(MANIFEST, f"the number of verified {what}", each.verified, due)
