"""Count what each call to an endpoint costs, and make none that could pass the cap."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from math import floor, log10
from pathlib import Path
from typing import Any

import httpx2

from shotorder.backends.chat_response import read_error, usage_in
from shotorder.backends.interface import Bill, Money
from shotorder.errors import CheckError
from shotorder.store.documents import SpentCall
from shotorder.store.formats import Usage
from shotorder.store.line_files import LineFile
from shotorder.store.parsing import parse
from shotorder.store.upgrade import FORMAT
from shotorder.study.schema import Price

_MILLION = 1_000_000
# What a chat template may add to a request's own bytes.
_TEMPLATE_TOKENS = 256
# An image or a file can count for far more tokens than its address has bytes.
_ATTACHMENT_TOKENS = 50_000
_FREE = Usage(prompt_tokens=0, completion_tokens=0)


class CapError(CheckError):
    """The next call could pass the cap."""


def dollars(amount: float) -> str:
    """Format an amount with at least three digits."""
    decimals = max(2, 2 - floor(log10(amount))) if amount else 2
    return f"${amount:,.{decimals}f}"


def cost_of(usage: Usage, model: str, price: Price | None, address: str | None) -> float | None:
    """Without a `price`, ask genai-prices for the provider at `address`, or else by the name."""
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    if price:
        saving = 0 if price.cached_input is None else price.input - price.cached_input
        cost = usage.prompt_tokens * price.input + usage.completion_tokens * price.output
        return (cost - cached * saving) / _MILLION
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=max(usage.prompt_tokens, cached + written),
        cache_read_tokens=cached,
        cache_write_tokens=written,
        output_tokens=usage.completion_tokens,
    )
    for url in dict.fromkeys([address, None]):
        with suppress(LookupError):
            return float(genai_prices.calc_price(tokens, model, provider_api_url=url).total_price)
    return None


def most_usage(request: dict[str, Any], size: int, usual_limit: int) -> Usage:
    """Bound a call's tokens. No tokenizer makes more of them than its `size` in bytes."""
    contents = [message.get("content") for message in request["messages"]]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    attached = _ATTACHMENT_TOKENS * sum("text" not in part for part in parts)
    limits = [request.get(name) for name in ("max_tokens", "max_completion_tokens")]
    limit = max((x for x in limits if isinstance(x, int) and x > 0), default=usual_limit)
    replies = request["n"] if isinstance(request.get("n"), int) else 1
    return Usage(
        prompt_tokens=size + _TEMPLATE_TOKENS + attached, completion_tokens=limit * replies
    )


class Spending:
    """Every request goes through `send`, retries and probes included. Threads may share it."""

    def __init__(self, ledger: Path, money: Money, usual_limit: int) -> None:
        self.money, self._usual_limit, self._file = money, usual_limit, LineFile(ledger)
        self._file.drop_torn_line()
        self._calls: dict[int, SpentCall] = {}
        for number, (_, line) in enumerate(self._file.lines(), 1):
            call = parse(SpentCall, line, f"{ledger}, line {number}")
            if call.usd is None:
                call.usd = cost_of(call.usage, call.model, money.price, None)
            self._calls[call.number] = call
        self._numbers = count(max(self._calls, default=0) + 1)
        self._spent = money.spent_before + (self.bill().usd or 0)
        # The most that each call in flight can cost.
        self._held: dict[int, float] = {}
        # How far a call has cost more than its bound, as at a server that ignores the limit.
        self._excess, self._settled = 0.0, threading.Condition()

    def bill(self) -> Bill:
        calls = [*self._calls.values()]
        costs = [call.usd for call in calls]
        usd = None if None in costs else round(sum(filter(None, costs)), 9)
        return Bill(usd, sum(not call.is_counted for call in calls))

    def send(
        self, send: Callable[..., httpx2.Response], request: httpx2.Request, **options: Any
    ) -> httpx2.Response:
        body, address = json.loads(request.content), str(request.url)
        most = most_usage(body, len(request.content), self._usual_limit)

        def priced(usage: Usage | None) -> SpentCall:
            usd = cost_of(usage or most, body["model"], self.money.price, address)
            return SpentCall(
                number=number,
                model=body["model"],
                usage=usage or most,
                is_counted=bool(usage),
                usd=usd,
            )

        with self._settled:
            number = next(self._numbers)
        self._hold(priced(None))
        # A call that timed out or was cut off may still be billed.
        usage = None
        try:
            response = send(request, **options)
            usage = _billed(response.status_code, response.read().decode(errors="replace"))
            return response
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            usage = _FREE
            raise
        finally:
            self._settle(priced(usage))

    def _hold(self, call: SpentCall) -> None:
        """Set aside the most that a call can cost. It may fit once others have cost less."""
        cap = self.money.cap
        if cap is None:
            return
        with self._settled:
            while (
                self._spent + sum(self._held.values()) + (most := (call.usd or 0) + self._excess)
                > cap
            ):
                if not self._held:
                    raise CapError(
                        f"The run stopped at {dollars(self._spent)}, because the next call could "
                        f"pass its cap of {dollars(cap)}. Resume it with a higher --max-cost."
                    )
                self._settled.wait()
            self._held[call.number] = most
            # If the process is killed, this line stands for the call.
            self._write(call)

    def _settle(self, call: SpentCall) -> None:
        with self._settled:
            cost = call.usd or 0
            self._excess += max(0, cost - self._held.pop(call.number, cost))
            self._spent += cost
            self._settled.notify_all()
            self._write(call)

    def _write(self, call: SpentCall) -> None:
        self._calls[call.number] = call
        self._file.append([{"format": FORMAT} | call.model_dump(exclude_none=True)])


def _billed(status: int, body: str) -> Usage | None:
    """An error is free, unless the model wrote up to its limit. None if that isn't known."""
    if usage := usage_in(body):
        return usage
    return None if status == 200 or read_error(status, body).failure == "cut-off" else _FREE
