"""Cut a study into batches of bounded size, and count what they will cost."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shotorder.backends.local.tree import build_tree
from shotorder.design.experiment import Case, Experiment
from shotorder.prompts.tokens import Candidate
from shotorder.running.verify import Sample

# Prefixes are shared within a batch only, so it is as large as bounded memory allows.
BATCH_CASES, BATCH_TOKENS = 1_024, 2_000_000


@dataclass
class Cost:
    """Tokens through the model."""

    plain: int = 0
    shared: int = 0
    verified: int = 0


def batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    batch: list[Case] = []
    tokens = 0
    for case in cases:
        batch.append(case)
        tokens += case.length * len(case.candidates)
        if len(batch) >= BATCH_CASES or tokens >= BATCH_TOKENS:
            yield batch
            batch, tokens = [], 0
    if batch:
        yield batch


def candidates_of(cases: Iterable[Case]) -> list[Candidate]:
    return [candidate for case in cases for candidate in case.candidates]


def unshared_tokens(case: Case) -> int:
    """What `plain` and lm-eval compute: each distinct input of a case once."""
    inputs = {each.tokens[:-1].tobytes(): len(each.tokens) - 1 for each in case.candidates}
    return sum(inputs.values())


def cost_of(planned: Experiment, verify: str | int) -> Cost:
    cost = Cost()
    for due, probes in ((planned.due(), False), (planned.probes_due(), True)):
        sample = Sample(due, verify)
        for batch in batches(planned.cases(due, probes)):
            cost.shared += len(build_tree(candidates_of(batch)).tokens)
            cost.plain += sum(map(unshared_tokens, batch))
            cost.verified += sum(unshared_tokens(case) for case in batch if case in sample)
    return cost
