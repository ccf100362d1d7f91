"""What was run, on what, and how it was checked."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from shotorder.backends.spending import dollars
from shotorder.report.wording import counted
from shotorder.store.folder import RunFolder
from shotorder.store.formats import Calls, Manifest
from shotorder.study.schema import BM25, Retriever


def describe_reuse(folder: RunFolder) -> str | None:
    """How much the run took from an earlier one, or why nothing. None if it was given none."""
    origin = folder.reuse()
    if not origin:
        return None
    manifest, run = folder.manifest(), PurePosixPath(origin.folder).name
    if origin.count and manifest.calls:
        return f"{counted(origin.count, 'call')} answered from {run}, and not made again"
    if origin.count:
        total = manifest.records + manifest.probe_records
        probes = " and probes" if manifest.probe_records else ""
        return (
            f"the scores of {origin.count:,} of {total:,} records{probes}, from {run}; "
            "the engine's tokens and time are for the rest"
        )
    if origin.differences:
        return f"nothing, as {run} differs in {', '.join(origin.differences)}"
    if manifest.calls:
        return f"nothing, as {run} has no reply with the same prompt, panellist, stops and seed"
    return f"nothing, as {run} has no record with the same prompt and choices"


def describe_server(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """What was and wasn't checked of the server that gave the scores, if one did."""
    if not (server := manifest.server):
        return
    yield (
        "Server (as stated)",
        f"{server.model} in {manifest.settings['engine']} {server.version}, with a context of "
        f"{server.context:,} tokens. Checked: its token ids mean what the pinned tokenizer's do, "
        "every prompt fits, and it scores the tokens that it is asked for",
    )
    if manifest.verification and manifest.verification.records:
        held = "held against the pinned ones, in the records that lm-eval scored"
        wide = ", but within a 16-bit tolerance, which a tuned copy can meet"
        yield "Server's weights", held + (wide if manifest.verification.tolerance > 0.01 else "")
    else:
        yield "Server's weights", "not checked: they may be quantised, tuned or another model's"
    yield (
        "Server's noise (as stated)",
        f"asked twice for {counted(server.noise.records, 'record')}, it moved a score by up to "
        f"{server.noise.largest_gap:.2g} per token and changed "
        f"{counted(server.noise.changed_predictions, 'prediction')}",
    )


def describe_spending(manifest: Manifest) -> Iterator[tuple[str, str]]:
    calls = manifest.calls or Calls()
    if usage := calls.usage:
        cached = f" ({usage.cached_tokens:,} of them cached)" if usage.cached_tokens else ""
        yield (
            "Tokens (as stated)",
            f"{usage.prompt_tokens:,} in prompts{cached} and {usage.completion_tokens:,} written, "
            f"as the endpoint counted them for {usage.replies:,} replies",
        )
    if manifest.cost_usd is not None:
        source = "the given price" if manifest.price else "the list price in genai-prices"
        cost = f"{dollars(manifest.cost_usd)} for all calls, at {source}"
        if calls.uncounted:
            uncounted = counted(calls.uncounted, "call")
            cost += f"; for {uncounted} with no count of tokens, that is an upper bound"
        yield "Cost (as stated)", cost


def provenance(folder: RunFolder) -> Iterator[tuple[str, str]]:
    plan, manifest = folder.plan(), folder.manifest()
    model, data = plan.study.model, plan.study.data
    kind: str = model.dtype if model.sha256 else "hosted, so not pinned, and as stated"
    if model.python:
        kind = (
            f"a Python function, with SHA-256 {', '.join((model.sha256 or {}).values())} as stated"
        )
    yield "Model", f"{model.id}{f' at {model.revision}' if model.revision else ''}, {kind}"
    if model.adapter:
        yield "Adapter", " at ".join(filter(None, [model.adapter, model.adapter_revision]))
    hub = f"{data.hub} {data.config or ''} at {data.revision}; " if data.hub else ""
    pool = data.pool or ("per item" if plan.study.has_examples else "none")
    yield "Data", f"{hub}pool: {pool}; items: {data.items}"
    if plan.study.examples.are_retrieved:
        retriever = plan.study.examples.retriever or Retriever(id=BM25)
        yield "Retriever", " at ".join(filter(None, [retriever.id, retriever.revision]))
    if data.credit:
        yield "Credit (as stated)", data.credit
    # Only a file that is read is checked against its pin.
    files = data.files or {}
    read = {*files.get(data.pool or "", []), *files.get(data.items or "", [])}
    pins = [(name, digest) for name, digest in (data.sha256 or {}).items() if name in read]
    for name, digest in pins[:8]:
        yield "Data SHA-256", f"{digest} {name}"
    yield (
        "Items",
        f"{len(plan.items):,} scored, {len(plan.reserved):,} reserved, "
        f"{len(plan.dropped):,} dropped as overlong",
    )
    if plan.skipped:
        counts = ", ".join(f"{n:,} of the {side}" for side, n in plan.skipped.items())
        yield "Unusable rows left out", counts
    yield "Plan SHA-256", manifest.plan_sha256
    for name, digest in manifest.sha256.items():
        yield f"{name} SHA-256", digest
    if manifest.calls:
        failed = ", ".join(f"{n:,} {why}" for why, n in manifest.calls.failures.items())
        yield "Answers", f"{manifest.calls.answers:,} written; failed: {failed or 'none'}"
        if field := manifest.calls.limit_field:
            yield "Token limit (as stated)", f"sent as {field}, since the other name was rejected"
        yield from describe_spending(manifest)
    elif engine := manifest.engine:
        yield (
            "Engine (as stated)",
            f"{engine.used} ({engine.path} path) on {engine.device}; {manifest.tokens_computed:,} "
            f"tokens in {manifest.scoring_seconds:.1f} s",
        )
        yield "Near ties", f"{manifest.near_ties:,}"
    yield from describe_server(manifest)
    if reused := describe_reuse(folder):
        yield "Reused (as stated)", reused
    if noise := manifest.noise:
        yield (
            "Rounding noise (as stated)",
            f"on {noise.records} records, {noise.dtype} moved a score by up to "
            f"{noise.largest_gap:.2g} per token and changed {noise.changed_predictions} "
            "predictions; the gap allowed against lm-eval follows from this",
        )
    checked = manifest.verification
    if checked and checked.records:
        yield (
            "Verification",
            f"lm-eval scored {checked.records:,} of {manifest.records:,} records too; the largest "
            f"gap is {manifest.largest_parity_gap or 0:.2g} per token, of "
            f"{checked.tolerance:.2g} allowed",
        )
    else:
        yield "Verification", "none: lm-eval scored no record"
    yield "Started (as stated)", manifest.started
    versions = ", ".join(f"{name} {version}" for name, version in manifest.versions.items())
    yield "Versions (as stated)", versions
    yield "As stated", "means that it is the run's own word, which no audit can check"
