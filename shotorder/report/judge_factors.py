"""What `vary` adds to a judge's report: the ranking of factors, and position bias."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from shotorder.analysis.analyse import SEED
from shotorder.analysis.factor_effects import FactorEffect, factor_effects
from shotorder.analysis.positions import PositionBias, position_biases
from shotorder.report.factor_finding import ranking_sentences
from shotorder.report.position_finding import position_sentences
from shotorder.store.results import Results


@dataclass(frozen=True)
class JudgeFactors:
    """Of one judge on one criterion. The fields are keys of its part in `analysis.json`."""

    factor_effects: dict[str, FactorEffect]
    position_bias: dict[str, PositionBias]

    @property
    def sentences(self) -> list[str]:
        return [*ranking_sentences(self.factor_effects), *position_sentences(self.position_bias)]


NO_FACTORS = JudgeFactors({}, {})


def judge_factors(results: Results) -> Iterator[JudgeFactors]:
    """In the order of the consistency report's parts."""
    numbered = enumerate(results.plan.conditions)
    for _, own in groupby(numbered, lambda pair: (pair[1].judge, pair[1].criterion)):
        part = results.with_conditions([row for row, _ in own]).without_failures()
        if not (part.plan.conditions and part.items):
            yield NO_FACTORS
            continue
        yield JudgeFactors(factor_effects(part, np.random.default_rng(SEED)), position_biases(part))
