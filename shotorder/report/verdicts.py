"""What a run shows about one factor: a verdict, and the figures behind it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from shotorder.plan.factors import ListFactor, kind_of
from shotorder.report import sentences as say
from shotorder.report.wording import (
    capitalised,
    counted,
    entries_of,
    factor_name,
    interval_clause,
    is_clear,
    level_name,
    p_clause,
    percent,
)
from shotorder.stats.analyse import Analysis
from shotorder.stats.effects import SetSpread
from shotorder.stats.factor_effects import FactorEffect
from shotorder.stats.inference import ALPHA
from shotorder.stats.positions import PositionBias, common_recalls


class Noise(Enum):
    """Whether anything but the prompt can change an answer."""

    NONE = auto()
    REPLIES = auto()
    # A 16-bit type, or a server whose scores vary.
    SCORES = auto()


class Verdict(IntEnum):
    """From the strongest evidence to the weakest."""

    MOVES_ACCURACY = auto()
    CHANGES_ANSWERS = auto()
    MAYBE_NOISE = auto()
    NO_CHANGE = auto()


_ANSWERS = {
    Verdict.MOVES_ACCURACY: say.MOVES_ACCURACY,
    Verdict.CHANGES_ANSWERS: say.CHANGES_ANSWERS,
    Verdict.MAYBE_NOISE: say.MAYBE_NOISE,
    Verdict.NO_CHANGE: say.NO_CHANGE,
}


@dataclass(frozen=True)
class FactorFinding:
    factor: str
    effect: FactorEffect
    bias: PositionBias | None
    noise: Noise

    @property
    def is_list(self) -> bool:
        return issubclass(kind_of(self.factor), ListFactor)

    @property
    def leans(self) -> bool:
        return bool(self.bias and is_clear(self.bias.p, self.bias.alpha))

    @property
    def verdict(self) -> Verdict:
        effect = self.effect
        if not effect.flipping_items:
            return Verdict.NO_CHANGE
        if is_clear(effect.p, effect.alpha):
            return Verdict.MOVES_ACCURACY
        is_real = self.noise is Noise.NONE or self.leans or is_clear(effect.noise_p, effect.alpha)
        return Verdict.CHANGES_ANSWERS if is_real else Verdict.MAYBE_NOISE

    @property
    def matters(self) -> bool:
        return self.verdict <= Verdict.CHANGES_ANSWERS

    @property
    def subject(self) -> str:
        if self.is_list:
            return f"the order of the {entries_of(self.factor)}"
        return f"the choice of {factor_name(self.factor)}"

    @property
    def answer(self) -> str:
        return capitalised(_ANSWERS[self.verdict].format(subject=self.subject))

    @property
    def headline(self) -> str:
        if self.is_list and self.matters:
            answer = _ANSWERS[self.verdict].format(subject=self.subject)
            return say.ORDER_MATTERS.format(answer=answer)
        return self.answer

    def figures(self, analysis: Analysis | None) -> Iterator[str]:
        """A judge has no `analysis`."""
        effect, items = self.effect, counted(self.effect.items, "item")
        levels = "orders" if self.is_list else "choices"
        if not effect.flipping_items:
            most = percent(effect.flip_rate_interval[1])
            yield say.NO_FLIPS.format(items=items, rate=most)
            return
        flipped, rate = f"{effect.flipping_items:,}", percent(effect.flip_rate)
        yield say.FLIPS.format(flipped=flipped, items=items, levels=levels, rate=rate)
        if effect.noise_floor and effect.noise_p is not None:
            is_beyond = is_clear(effect.noise_p, effect.alpha)
            yield (say.BEYOND_NOISE if is_beyond else say.WITHIN_NOISE).format(
                rate=percent(effect.noise_floor.flip_rate), p=p_clause(effect.noise_p, effect.alpha)
            )
        elif self.noise is not Noise.NONE:
            yield say.UNMEASURED_NOISE
        if analysis:
            yield from self.accuracy_range(analysis)
            yield from self._agreement(analysis)
        if self.bias and self.leans:
            yield _lean(self.bias)

    def accuracy_range(self, analysis: Analysis) -> Iterator[str]:
        effect, ends = self.effect, _ends(self.factor, self.effect, analysis)
        if effect.p is None or not ends or ends[0][0] == ends[1][0]:
            return
        (low, worst), (high, best) = ends
        form, narrower = say.RANGE, None
        if not is_clear(effect.p, effect.alpha):
            # With noise, each narrower test would be one more chance to blame it on order.
            is_tested = self.factor == "order" and self.noise is not Noise.REPLIES
            narrower = _narrower_test(analysis) if is_tested else None
            form = say.MIXED_RANGE if narrower else say.UNCLEAR_RANGE
        p = p_clause(effect.p, effect.alpha)
        yield form.format(
            low=percent(low), worst=worst, high=percent(high), best=best, p=p, narrower=narrower
        )

    def _agreement(self, analysis: Analysis) -> Iterator[str]:
        agreement = analysis.entry_agreement.get(self.factor)
        if agreement and agreement.name_flip_rate is not None:
            yield say.OTHER_TOOL.format(rate=percent(agreement.name_flip_rate))
        if agreement and agreement.kendall_tau is not None:
            yield say.RANK_AGREEMENT.format(tau=agreement.kendall_tau)


def factor_findings(
    effects: Mapping[str, FactorEffect], biases: Mapping[str, PositionBias], noise: Noise
) -> list[FactorFinding]:
    """Lists come first, and among them the one with the strongest and largest effect."""

    def rank(finding: FactorFinding) -> tuple[bool, Verdict, float]:
        moves = finding.verdict is Verdict.MOVES_ACCURACY
        size = (finding.effect.accuracy_sd or 0) if moves else finding.effect.flip_rate
        return not finding.is_list, finding.verdict, -size

    findings = (FactorFinding(name, effects[name], biases.get(name), noise) for name in effects)
    return sorted(findings, key=rank)


def _ends(factor: str, effect: FactorEffect, analysis: Analysis) -> list[tuple[float, str]]:
    """The lowest accuracy and the highest, each with where it was measured."""
    if curve := analysis.position_curves.get(factor):
        worst, *_, best = sorted(curve.points, key=lambda point: (point.accuracy, -point.position))
        return [
            (worst.accuracy, f"with the relevant entry at position {worst.position}"),
            (best.accuracy, f"with it at position {best.position}"),
        ]
    if factor == "order" and analysis.sets:
        name, spread = clearest_set(analysis)
        of_set = f" of example set {name}" * (len(analysis.sets) > 1)
        return [
            (analysis.conditions[spread.lowest].accuracy, f"in the worst order{of_set}"),
            (analysis.conditions[spread.highest].accuracy, "in the best"),
        ]
    if gap := effect.gap:
        return [
            (gap.lowest_accuracy, f"with {level_name(factor, gap.lowest)}"),
            (gap.highest_accuracy, f"with {level_name(factor, gap.highest)}"),
        ]
    return []


def _is_beyond_chance(spread: SetSpread) -> bool:
    # Both are ratios of counts, so a gap this small is rounding.
    return spread.range > spread.chance_range + 1e-9


def clearest_set(analysis: Analysis) -> tuple[str, SetSpread]:
    def strength(name: str) -> tuple[bool, bool, float]:
        spread = analysis.sets[name]
        return spread.p_holm < ALPHA, _is_beyond_chance(spread), spread.range

    name = max(analysis.sets, key=strength)
    return name, analysis.sets[name]


def _narrower_test(analysis: Analysis) -> str | None:
    """Name a test that finds the effect which the test over all orders didn't."""
    held_out = [use.contrast for use in analysis.confirmations if use.contrast]
    if any(contrast.factor == "order" and contrast.p < ALPHA for contrast in held_out):
        return "two orders on the reserved items"
    name, spread = clearest_set(analysis)
    if spread.p_holm < ALPHA:
        return f"set {name} alone"
    contrasts = [contrast for contrast in analysis.contrasts if contrast.factor == "order"]
    best = min(contrasts, key=lambda contrast: contrast.p, default=None)
    if best and best.p * len(contrasts) < ALPHA:
        return f"{best.b} against {best.a}"
    return "that range alone" if _is_beyond_chance(spread) else None


def _lean(bias: PositionBias) -> str:
    is_swap = bias.survival is not None
    names = list(bias.positions)[: 2 if is_swap else None]
    name = max(names, key=lambda x: (bias.positions[x].lean.delta, -names.index(x)))
    where, position = f"position {name}", bias.positions[name]
    if is_swap:
        where = f"{name}, whichever response that stands for"
        if bias.names_places:
            where = f"the response that is shown {('first', 'second')[names.index(name)]}"
    share, fair = percent(position.share), percent(position.fair_share)
    return say.LEAN.format(where=where, share=share, fair=fair, p=p_clause(bias.p))


def position_sentences(biases: Mapping[str, PositionBias]) -> Iterator[str]:
    for bias in biases.values():
        if bias.same_position:
            items = counted(bias.items, "item")
            yield say.SAME_POSITION.format(share=percent(bias.same_position), items=items)
        if bias.survival is not None:
            yield say.SURVIVAL.format(share=percent(bias.survival))
        elif bias.recall_sd:
            recalls = common_recalls(list(bias.positions.values()))
            yield say.RECALL.format(low=percent(min(recalls)), high=percent(max(recalls)))
            yield from [say.OTHER_ITEMS] * (not bias.has_same_items)
        if (averaged := bias.averaged) and is_clear(averaged.change.p):
            yield say.METHOD.format(
                method="Averaging the probabilities over the orders",
                verb="raises" if averaged.change.delta > 0 else "lowers",
                before=percent(averaged.raw_accuracy),
                after=percent(averaged.accuracy),
                interval=interval_clause(averaged.change.interval),
            )
