"""Compare a stored plan with what the audit derived."""

import hashlib
import struct

from shotorder import limits
from shotorder.audit import factors
from shotorder.audit.derivation import Derivation
from shotorder.audit.log import AuditLog, digest
from shotorder.data.resources import Resources
from shotorder.store.folder import PLAN
from shotorder.store.formats import Condition, Plan


def check_plan(plan: Plan, derived: Derivation, log: AuditLog) -> None:
    """Log each key of `plan` that differs from `derived`, and each prompt that is unsound."""
    tokens, rebuilder = plan.tokenization, derived.rebuilder
    criteria = derived.rules.planned(derived.items) if derived.rules else None
    due = set(factors.EXAMPLE_FACTORS).union(*(x.levels for x in derived.conditions))
    for what, stored, expected in (
        ("items", plan.items, derived.items),
        ("option_counts", plan.option_counts, derived.option_counts),
        ("reserved", plan.reserved, derived.reserved),
        ("dropped", plan.dropped, derived.dropped),
        ("skipped", plan.skipped, derived.skipped),
        ("probes", plan.probes, list(derived.probes)),
        ("choices", plan.choices, derived.answers),
        ("criteria", plan.model_dump(include={"criteria"})["criteria"], criteria),
        ("factors", plan.factors, [x.name for x in factors.FACTORS if x.name in due]),
        ("contrasts", plan.contrasts, derived.contrasts),
        ("conditions", [x.name for x in plan.conditions], [x.name for x in derived.conditions]),
        ("start_tokens", tokens.start_tokens, rebuilder.start_tokens),
        ("max_tokens", tokens.max_tokens, _max_tokens(derived.resources)),
        ("chat_template_sha256", tokens.chat_template_sha256, rebuilder.chat_template_sha256),
    ):
        log.compare(PLAN, what, stored, expected)
    planned = {each.name: each for each in plan.conditions}
    for condition in derived.conditions:
        _hash_prompts(condition, derived, log)
        if condition.name in planned:
            place = f"{PLAN}, condition {condition.name}"
            log.compare(
                place,
                "",
                planned[condition.name].model_dump() | {"layout": None, "orders": None},
                condition.model_dump(),
            )


def _max_tokens(resources: Resources) -> int:
    """The longest prompt allowed, which decides the items that are dropped. 0 if it is hosted."""
    model = resources.study.model
    if model.hosted:
        return 0
    if model.max_tokens:
        return model.max_tokens
    import transformers

    config = resources.model.load(transformers.AutoConfig).get_text_config()
    for key in ("n_positions", "max_position_embeddings", "n_ctx", "max_seq_len"):
        if length := getattr(config, key, None):
            return int(length)
    return limits.DEFAULT_MAX_TOKENS


def _hash_prompts(condition: Condition, derived: Derivation, log: AuditLog) -> None:
    """Check each of the condition's prompts, and set its `context_tokens` and `prompts_sha256`."""
    study, running, lengths = derived.resources.study, hashlib.sha256(), []
    items = derived.items[:1] if derived.is_search else derived.items
    for number, item in enumerate([*items, *derived.probes]):
        is_probe = number >= len(items)
        probe = derived.rebuild_probe(condition, item) if is_probe else None
        rebuilt = probe or derived.rebuild(condition, item)
        place = f"{PLAN}, condition {condition.name}, item {item!r}"
        if not rebuilt.has_clean_boundary:
            log.add(place, "a token spans the join of the prompt and a candidate")
        if rebuilt.length > derived.room and not study.model.hosted:
            log.add(place, f"{rebuilt.length} tokens are over the limit of {derived.room}")
        if study.generation:
            running.update(bytes.fromhex(digest(rebuilt.contexts[0])))
        for front, tail in zip(rebuilt.context_tokens, rebuilt.candidate_tokens, strict=True):
            size = len(front) + len(tail)
            running.update(b"%d,%d;" % (size, len(tail)) + struct.pack(f"<{size}i", *front, *tail))
        if not is_probe:
            lengths.append(max(map(len, rebuilt.context_tokens)))
    condition.context_tokens = min(lengths), max(lengths)
    condition.prompts_sha256 = running.hexdigest()
