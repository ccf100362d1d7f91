"""vLLM's server. Scoring a prompt bypasses its prefix cache, so tokens are read one place on."""

import secrets
from collections.abc import Sequence
from typing import Any

from shotorder.backends.endpoint import Endpoint
from shotorder.backends.servers.server import NextToken, Served, Server, last_name
from shotorder.errors import InputError, brief
from shotorder.study.schema import Model

# Its limit for `logprob_token_ids`.
_MOST_TARGETS = 128


class Vllm(Server):
    name = "vllm"
    floor = -9_999.0

    def __init__(self, endpoint: Endpoint, model: Model) -> None:
        super().__init__(endpoint, model)
        self.forget()

    def forget(self) -> None:
        # Only requests with the same salt share cached blocks.
        self._salt = secrets.token_hex(16)

    def _describe(self, model: Model) -> Served:
        cards = self._endpoint.ask("/v1/models")["data"]
        # An adapter's card has no context of its own.
        context = int(cards[0]["max_model_len"])
        card = _card_of(model, cards)
        self._model = card["id"]
        version = str(self._endpoint.ask("/version")["version"])
        return Served(last_name(card["root"] or card["id"]), version, context)

    def _text_of(self, tokens: list[int]) -> Any:
        return self._endpoint.ask("/detokenize", {"model": self._model, "tokens": tokens})["prompt"]

    def _next_token(self, prompt: list[int], targets: Sequence[int]) -> NextToken:
        logprobs, computed = {}, 0
        for start in range(0, len(targets), _MOST_TARGETS):
            request = {
                "model": self._model,
                "prompt": prompt,
                "add_special_tokens": False,
                "max_tokens": 1,
                "logprobs": 0,
                "logprob_token_ids": list(targets[start : start + _MOST_TARGETS]),
                "return_tokens_as_token_ids": True,
                "cache_salt": self._salt,
                # With these, a server that gives processed log-probabilities gives the raw ones.
                "temperature": 0,
                "repetition_penalty": 1,
            }
            reply = self._endpoint.ask("/v1/completions", request)
            usage = reply["usage"]
            self._check_count(usage["prompt_tokens"], prompt)
            (top,) = reply["choices"][0]["logprobs"]["top_logprobs"]
            for name, value in top.items():
                # Unpacking refuses a token that is given as text, which could be a number too.
                (_, token) = name.split("token_id:")
                logprobs[int(token)] = float(value)
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            computed += len(prompt) - cached
        return NextToken(logprobs, computed)


def _card_of(model: Model, cards: list[dict[str, Any]]) -> dict[str, Any]:
    """The model or adapter with the study's name, or else from a folder of that name."""
    wanted, key = (model.adapter, "adapter") if model.adapter else (model.id, "id")
    named = [card for card in cards if wanted in (card["id"], card["root"])]
    of_kind = [card for card in cards if bool(card["parent"]) == bool(model.adapter)]
    named += [x for x in of_kind if last_name(x["root"]).casefold() == last_name(wanted).casefold()]
    if not named:
        raise InputError(
            f"The server has another model: {brief(cards[0]['id'])}, and not {wanted}.\nCorrect "
            f"model.{key}. If they are the same, start vLLM with that --served-model-name."
        )
    return named[0]
