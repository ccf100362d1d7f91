"""llama.cpp's server. It scores no prompt, so each token is read where it would be written.

A reply has the raw log-probability of the written token and of the likeliest ones. A bias decides
which token is written, and changes none of those values.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from shotorder.backends.endpoint import Endpoint
from shotorder.backends.servers.server import NextToken, Served, Server, last_name
from shotorder.errors import InputError
from shotorder.study.schema import Model

_BIAS = 1_000
# Enough for most choices to come with the first reply.
_LIKELIEST = 64
_WIDENING = 32


class LlamaCpp(Server):
    name = "llama.cpp"
    # It takes the logarithm of a float32 probability, which has under three digits from here on.
    floor = -96.0

    def __init__(self, endpoint: Endpoint, model: Model) -> None:
        super().__init__(endpoint, model)
        self._uses_cache = True
        self._is_writable: dict[int, bool] = {}

    def forget(self) -> None:
        self._uses_cache = False

    def _describe(self, model: Model) -> Served:
        models = self._endpoint.ask("/v1/models")["data"]
        if len(models) > 1:
            raise InputError("The server has several models; start llama-server with one, by -m")
        meta, properties = models[0]["meta"], self._endpoint.ask("/props")
        self._check_adapter(model)
        return Served(
            model=last_name(models[0]["id"]),
            version=str(properties["build_info"]),
            # Of one slot, which is what a prompt gets.
            context=int(properties["default_generation_settings"]["n_ctx"]),
            slots=int(properties["total_slots"]),
            hidden_size=int(meta["n_embd"]),
            vocabulary=int(meta["n_vocab"]),
        )

    def _check_adapter(self, model: Model) -> None:
        applied = [x["path"] for x in self._endpoint.ask("/lora-adapters") if x["scale"]]
        if model.adapter and not applied:
            raise InputError(
                f"The server applies no adapter, and the study has {model.adapter}. Start it with "
                "--lora. If the adapter was merged in, name the merged model in model.id."
            )
        if applied and not model.adapter:
            raise InputError(
                f"The server applies the adapter {last_name(applied[0])}, and the study has none. "
                "Name it in model.adapter, or start the server without it."
            )

    def _text_of(self, tokens: list[int]) -> Any:
        return self._endpoint.ask("/detokenize", {"tokens": tokens})["content"]

    def _next_token(self, prompt: list[int], targets: Sequence[int]) -> NextToken:
        replies: list[NextToken] = []
        logprobs: dict[int, float] = {}

        def write(token: int, likeliest: int) -> None:
            replies.append(self._write(prompt, token, likeliest))
            logprobs.update(replies[-1].logprobs | logprobs)

        for target in targets:
            if target not in logprobs and self._can_write(target):
                write(target, _LIKELIEST)
        # The others can only be read from the list, which grows until it is the whole vocabulary.
        likeliest = 2
        while not logprobs.keys() >= set(targets) and likeliest < (self.served.vocabulary or 0):
            likeliest *= _WIDENING
            write(self._letter, likeliest)
        return NextToken(logprobs, sum(reply.computed for reply in replies))

    def _write(self, prompt: list[int], token: int, likeliest: int) -> NextToken:
        request = {
            "prompt": prompt,
            "n_predict": 1,
            "n_probs": likeliest,
            "post_sampling_probs": False,
            "logit_bias": [[token, _BIAS]],
            "temperature": 0,
            "cache_prompt": self._uses_cache,
            # Shifting cached chunks to new places is fast, and gives other scores.
            "n_cache_reuse": 0,
        }
        self._uses_cache = True
        reply = self._endpoint.ask("/completion", request)
        self._check_count(reply["tokens_evaluated"], prompt)
        (written,) = reply["completion_probabilities"]
        logprobs = {x["id"]: float(x["logprob"]) for x in (*written["top_logprobs"], written)}
        return NextToken(logprobs, int(reply["timings"]["prompt_n"]))

    def _can_write(self, token: int) -> bool:
        """Writing part of a character gives an error, or a reply with no log-probabilities."""
        if token not in self._is_writable:
            self._is_writable[token] = "\ufffd" not in self._text_of([token])
        return self._is_writable[token]

    @cached_property
    def _letter(self) -> int:
        return int(self._endpoint.ask("/tokenize", {"content": "a"})["tokens"][-1])
