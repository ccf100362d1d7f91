"""What `vary` adds to a judge's report: the ranking of factors, and position bias."""

from dataclasses import dataclass

import numpy as np

from shotorder.analysis.analyse import SEED
from shotorder.analysis.factor_effects import FactorEffect, factor_effects
from shotorder.analysis.positions import PositionBias, position_biases
from shotorder.report.factor_finding import ranking_sentences
from shotorder.report.position_finding import position_sentences
from shotorder.store.results import Results, without_failures


@dataclass(frozen=True)
class JudgeFactors:
    """Of one judge on one criterion. The fields are keys of its part in `analysis.json`."""

    factor_effects: dict[str, FactorEffect]
    position_bias: dict[str, PositionBias]

    @property
    def sentences(self) -> list[str]:
        return [*ranking_sentences(self.factor_effects), *position_sentences(self.position_bias)]


NO_FACTORS = JudgeFactors({}, {})


def judge_factors(results: Results) -> JudgeFactors:
    (results,) = without_failures([results])
    if results.is_empty:
        return NO_FACTORS
    rng = np.random.default_rng(SEED)
    return JudgeFactors(factor_effects(results, rng), position_biases(results))
