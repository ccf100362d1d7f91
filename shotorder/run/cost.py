"""What a run may spend, and what it is likely to."""

import json
import os
from collections import Counter
from dataclasses import dataclass

from shotorder.backends.addresses import addresses
from shotorder.backends.interface import Connection, Money
from shotorder.backends.spending import cost_of, dollars, most_usage
from shotorder.data.messages import text_of
from shotorder.errors import InputError, brief
from shotorder.plan.experiment import Experiment
from shotorder.plan.schedule import Cells, full_grid
from shotorder.run.engines import calls_an_endpoint
from shotorder.run.options import Options
from shotorder.store.formats import Condition, Manifest, Usage
from shotorder.study.schema import StudyConfig

_BYTES_PER_TOKEN, _BYTES_PER_MESSAGE = 4, 16
# So many prompts are measured, spread over the conditions and the items.
_MOST_MEASURED = 2_000
_ONE_TOKEN = Usage(prompt_tokens=1, completion_tokens=1)


def money_of(study: StudyConfig, options: Options, begun: Manifest | None) -> Money:
    """A flag counts before the study. A resumed run keeps its cap and price if it gets no other."""
    earlier = Money(begun.budget.get("usd"), begun.price) if begun else Money()
    given = [options.money, Money(study.budget.usd, study.model.price), earlier, options.inherited]
    money = Money(
        next((x.cap for x in given if x.cap is not None), None),
        next((x.price for x in given if x.price), None),
        options.inherited.spent_before,
    )
    if (money.cap is not None or money.price) and not calls_an_endpoint(study):
        raise InputError("A cost cap and a price are for a model behind an endpoint; remove them")
    prices = Prices(study, money, options.connection)
    for judge in prices.models if money.cap is not None else ():
        if prices.cost(judge, _ONE_TOKEN) is None:
            raise InputError(
                f"No price is known for {brief(prices.models[judge])}, so a cap couldn't be kept.\n"
                "Give the dollars for a million tokens in and out, as in --price 2.5 10, or as "
                "model.price in the study."
            )
    return money


@dataclass(frozen=True)
class Prices:
    study: StudyConfig
    money: Money
    connection: Connection

    @property
    def models(self) -> dict[str | None, str]:
        """By judge, or under None."""
        panel, usual = self.study.judge.panel if self.study.judge else [], self.study.model.id
        return {judge.id: judge.model or usual for judge in panel} or {None: usual}

    def cost(self, judge: str | None, usage: Usage) -> float | None:
        by_judge = addresses(self.connection, self.study)
        address = by_judge.get(judge) or by_judge.get(None) or os.environ.get("OPENAI_BASE_URL")
        return cost_of(usage, self.models[judge], self.money.price, address)


@dataclass(frozen=True)
class _Calls:
    """The calls of one condition, and the mean size of their prompts and token limits."""

    condition: Condition
    count: int
    bytes: float
    limit: float


def _measured(experiment: Experiment, cells: Cells) -> list[_Calls]:
    plan, measured = experiment.plan, []
    calling = [condition for condition in plan.conditions if condition.is_called]
    for condition in calling:
        items, sums = cells[condition.name], Counter[str]()
        sample = items[:: -(-len(items) * len(calling) // _MOST_MEASURED)]
        for request in (experiment.case(condition.name, item).request for item in sample):
            texts = [*map(text_of, messages := request.messages or [])]
            texts += [json.dumps(request.tools)] if request.tools else []
            sent = {**(request.fields or {}), "messages": messages}
            sums["limit"] += most_usage(
                sent, 0, plan.study.reply_settings.max_tokens
            ).completion_tokens
            sums["bytes"] += len("".join(texts).encode(errors="replace"))
            sums["bytes"] += _BYTES_PER_MESSAGE * len(messages)
        count = len(items) * plan.repeats_of(condition)
        measured.append(
            _Calls(condition, count, sums["bytes"] / len(sample), sums["limit"] / len(sample))
        )
    return measured


def _total(prices: Prices, calls: list[_Calls], usages: list[Usage]) -> float | None:
    """Each call is priced alone, because a long prompt can have a higher price."""
    costs = [prices.cost(x.condition.judge, usage) for x, usage in zip(calls, usages, strict=True)]
    if None in costs:
        return None
    return sum(x.count * (cost or 0) for x, cost in zip(calls, costs, strict=True))


def describe_estimate(experiment: Experiment, prices: Prices) -> str:
    """Estimate a whole grid's tokens and dollars before any call."""
    calls = _measured(experiment, full_grid(experiment.plan).cells)
    prompts = [round(x.bytes / _BYTES_PER_TOKEN) for x in calls]
    usages = [Usage(prompt_tokens=tokens, completion_tokens=0) for tokens in prompts]
    least = _total(prices, calls, usages)
    for of_condition, usage in zip(calls, usages, strict=True):
        usage.completion_tokens = round(of_condition.limit)
    most, limits = _total(prices, calls, usages), round(sum(x.count * x.limit for x in calls))
    read = sum(x.count * tokens for x, tokens in zip(calls, prompts, strict=True))
    tokens = f"The prompts have about {read:,} tokens, and the replies can use up to {limits:,}."
    if least is None or most is None:
        return f"{tokens} No price is known for this model; give it with --price IN OUT."
    return (
        f"{tokens} The prompts would cost about {dollars(least)}, or {dollars(most)} if every "
        "reply reached its limit. --smoke measures the replies, for a closer estimate."
    )


def projected(
    experiment: Experiment, prices: Prices, smoke: Manifest, smoked: Cells
) -> dict[str, float]:
    """Scale a smoke run's tokens: those of prompts by their bytes, and the others by the calls."""
    usage = smoke.calls.usage if smoke.calls else None
    if not usage:
        return {}
    tried, calls = (_measured(experiment, x) for x in (smoked, full_grid(experiment.plan).cells))
    size = sum(x.count * x.bytes for x in tried)
    written = usage.completion_tokens / sum(x.count for x in tried)
    usages = [
        Usage(
            prompt_tokens=round(usage.prompt_tokens * x.bytes / size),
            cached_tokens=round((usage.cached_tokens or 0) * x.bytes / size),
            cache_write_tokens=round((usage.cache_write_tokens or 0) * x.bytes / size),
            completion_tokens=round(written),
        )
        for x in calls
    ]
    projection = {
        "prompt_tokens": round(usage.prompt_tokens * sum(x.count * x.bytes for x in calls) / size),
        "completion_tokens": round(written * sum(x.count for x in calls)),
    }
    usd = _total(prices, calls, usages)
    return {**projection, **({} if usd is None else {"usd": usd})}
