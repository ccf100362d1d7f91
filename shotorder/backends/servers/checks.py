"""What a server must show before it scores anything."""

import math
from collections.abc import Sequence
from typing import Any

from shotorder.backends.servers.server import Server
from shotorder.data.model_files import ModelFiles
from shotorder.errors import InputError
from shotorder.prompt.prompt import Candidate

# So many tokens from all over the vocabulary aren't among the likeliest by chance.
_UNLIKELY_TOKENS = 3


def check_model(server: Server, files: ModelFiles) -> None:
    """Refuse a model of another width, or one to which a token id means other text."""
    served, name = server.served, files.study.model.id
    config = files.causal_config().get_text_config()
    ours = getattr(config, "hidden_size", None)
    if served.hidden_size and ours and served.hidden_size != ours:
        raise InputError(
            f"The server has another model: {served.model} has a hidden size of "
            f"{served.hidden_size:,}, and {name} of {ours:,}. Correct model.id or --endpoint."
        )
    tokenizer = files.load_tokenizer()
    # A converted model may spell an unused added token differently, which harms nothing.
    ordinary = set(tokenizer.get_vocab().values()) - tokenizer.added_tokens_decoder.keys()
    _check_tokens(server, tokenizer, sorted(ordinary), name)


def check_prompts(server: Server, files: ModelFiles, candidates: Sequence[Candidate]) -> None:
    """Refuse a server that can't hold these candidates, or doesn't score what it is asked."""
    longest = max(len(candidate.tokens) for candidate in candidates)
    if longest > server.served.context:
        raise InputError(
            f"The longest prompt and answer have {longest:,} tokens, and the server's context is "
            f"{server.served.context:,}. Start it with a longer one."
        )
    tokenizer = files.load_tokenizer()
    used = sorted({token for candidate in candidates for token in candidate.tokens.tolist()})
    _check_tokens(server, tokenizer, used, files.study.model.id)
    shortest = min(candidates, key=lambda candidate: len(candidate.tokens)).tokens.tolist()
    step = tokenizer.vocab_size // (_UNLIKELY_TOKENS + 1)
    targets = [step * (n + 1) for n in range(_UNLIKELY_TOKENS)]
    first, second = (server.next_token(shortest[:n], targets).logprobs for n in (1, 2))
    if all(first[target] == second[target] for target in targets):
        raise InputError(
            "The server gives the same log-probabilities after different prompts, so it doesn't "
            "score what we send. Check --engine and --endpoint."
        )
    # The values can come from several requests, each with its own noise.
    if sum(map(math.exp, first.values())) > 1.5:
        raise InputError(
            "The server's probabilities add up to more than 1, so they aren't the model's own. "
            "Check --engine and --endpoint."
        )


def _check_tokens(server: Server, tokenizer: Any, tokens: list[int], name: str) -> None:
    """We send ids, so their meaning must agree, though the server may split text otherwise."""
    texts = tokenizer.batch_decode([[token] for token in tokens])
    # Parts of characters, and spaces at a token's edge, are written in more than one way.
    whole = [n for n, x in zip(tokens, texts, strict=True) if x.isprintable() and "\ufffd" not in x]
    is_known = max(tokens) < (server.served.vocabulary or math.inf)
    if not is_known or _unspaced(server.text_of(whole)) != _unspaced(tokenizer.decode(whole)):
        raise InputError(
            f"The server has another tokenizer: to {server.served.model}, token ids mean other "
            f"text than to {name}. Correct model.id or --endpoint."
        )


def _unspaced(text: str) -> str:
    return "".join(text.split())
