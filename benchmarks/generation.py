"""Time the writing of replies beside Transformers and any servers, and check that they agree."""

import json
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Any
from urllib.request import Request, urlopen

import torch
from engines import matrix_peak, timed
from transformers import GenerationConfig

from shotorder.backends.interface import Sampling
from shotorder.backends.local.drafts import Draft
from shotorder.backends.local.model import load_model
from shotorder.backends.local.writers import OneAtATime, Together, fastest_writer
from shotorder.errors import CheckError
from shotorder.plan.experiment import Experiment
from shotorder.prompt.encoding import stop_position, stops
from shotorder.prompt.prompt import Tokens

# A peer answers each of the four orders at another of its settings.
SETTINGS = {"transformers": (2, 4, 8, 16), "llama.cpp": (1, 2, 4, 8), "vllm": (8, 16, 32, 64)}
FEW_ITEMS_SETTINGS = (1, 2, 4, 8)
CHECKED_ONE_AT_A_TIME = 8


@dataclass(frozen=True)
class Workload:
    model: Any
    tokenizer: Any
    # By condition.
    prompts: list[list[Tokens]]
    sampling: Sampling

    @classmethod
    def of(cls, experiment: Experiment, device: Any) -> "Workload":
        plan = experiment.plan
        cases = [[experiment.case(x.name, item) for item in plan.items] for x in plan.conditions]
        ends = stops(experiment.encoder.tokenizer, cases[0][0].style)
        return cls(
            load_model(experiment.files, device, "float32", "auto"),
            experiment.files.load_tokenizer(),
            [[case.request.candidates[0].tokens for case in of_one] for of_one in cases],
            Sampling(plan.study.reply_settings.max_tokens, 0, 0, *ends),
        )

    @property
    def every_prompt(self) -> list[Tokens]:
        return [prompt for of_condition in self.prompts for prompt in of_condition]

    def write(self, writer: Any, prompts: Sequence[Tokens]) -> list[Draft]:
        drafts = [Draft(prompt, self.sampling, self.tokenizer) for prompt in prompts]
        for start in range(0, len(drafts), writer.batch):
            list(writer.write(drafts[start : start + writer.batch]))
        return drafts

    def cut(self, text: str) -> str:
        return text[: stop_position(text, self.sampling.stop_texts)]


def by_transformers(work: Workload, prompts: list[Tokens], size: int) -> list[str]:
    """Pad on the left, sort by length, and end each reply at its stop text, as a user would."""
    sampling, tokenizer, replies = work.sampling, work.tokenizer, {}
    work.model.generation_config = GenerationConfig(
        max_new_tokens=sampling.max_tokens,
        do_sample=False,
        eos_token_id=sampling.stop_tokens,
        pad_token_id=sampling.stop_tokens[0],
    )
    order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    for indices in (order[start : start + size] for start in range(0, len(order), size)):
        padded = {"input_ids": [prompts[index].tolist() for index in indices]}
        batch = tokenizer.pad(padded, padding_side="left", return_tensors="pt")
        width = batch["input_ids"].shape[1]

        def have_stopped(tokens: Any, *_: Any, width: int = width, **__: Any) -> Any:
            texts = tokenizer.batch_decode(tokens[:, width:])
            return torch.tensor([work.cut(text) != text for text in texts], device=tokens.device)

        with torch.inference_mode():
            output = work.model.generate(
                **batch.to(work.model.device), stopping_criteria=[have_stopped]
            )
        texts = tokenizer.batch_decode(output[:, width:], skip_special_tokens=True)
        replies |= dict(zip(indices, map(work.cut, texts), strict=True))
    return [replies[index] for index in range(len(prompts))]


def by_server(address: str) -> Callable[[Workload, list[Tokens], int], list[str]]:
    """The first prompt goes alone, so that the others find its prefix in the server's cache."""
    with urlopen(f"{address}/v1/models") as response:
        model = json.load(response)["data"][0]["id"]

    def write(work: Workload, prompts: list[Tokens], at_once: int) -> list[str]:
        def ask(prompt: Tokens, most: int = work.sampling.max_tokens) -> str:
            fields = {"model": model, "prompt": prompt.tolist(), "max_tokens": most}
            body = json.dumps(fields | {"temperature": 0, "stop": work.sampling.stop_texts})
            headers = {"Content-Type": "application/json"}
            with urlopen(Request(f"{address}/v1/completions", body.encode(), headers)) as response:
                return str(json.load(response)["choices"][0]["text"])

        ask(prompts[0], 1)
        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(ask, prompts))

    return write


def time_peer(name: str, write: Any, work: Workload) -> tuple[float, list[str]]:
    """Every order has the same items. So the fastest one's time, for each order, is its best."""
    settings = (
        SETTINGS[name] if len(work.prompts[0]) > max(FEW_ITEMS_SETTINGS) else FEW_ITEMS_SETTINGS
    )
    tries = [timed(write, work, *pair) for pair in zip(work.prompts, settings, strict=True)]
    for setting, (seconds, _) in zip(settings, tries, strict=True):
        print(f"  {name}, {setting} at a time: {seconds:.1f} s for one order", flush=True)
    return min(tries)[0] * len(tries), [reply for _, replies in tries for reply in replies]


def least_seconds(work: Workload, drafts: list[Draft], peak: float) -> tuple[int, int, float]:
    """Count the distinct prompt tokens and the written ones, and time their products at `peak`."""
    prompts = sorted(prompt[:-1].tolist() for prompt in work.every_prompt)
    shared = sum(
        next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
        for a, b in pairwise(prompts)
    )
    distinct, steps = sum(map(len, prompts)) - shared, sum(len(x.written) for x in drafts)
    head = work.model.get_output_embeddings().weight
    layers = sum(x.numel() for x in work.model.parameters() if x.dim() > 1 and x is not head)
    return distinct, steps, 2 * (layers * (distinct + steps) + head.numel() * steps) / peak


def compare_writing(experiment: Experiment, device: Any, servers: dict[str, str]) -> None:
    work = Workload.of(experiment, device)
    prompts, peak = work.every_prompt, matrix_peak(device)
    print(f"\n{experiment.plan.study.name}: {len(prompts)} replies on {device}", flush=True)
    check_seconds, (writer, _) = timed(fastest_writer, work.model, max(prompts, key=len), "float32")
    if not isinstance(writer, Together):
        raise CheckError("This model writes one reply at a time, so there is nothing to time.")
    # A machine's speed drifts, so ours runs before and after the peers.
    rounds = [timed(work.write, writer, prompts)]
    peers = {"transformers": by_transformers} | {x: by_server(servers[x]) for x in servers}
    results = {name: time_peer(name, write, work) for name, write in peers.items()}
    rounds.append(timed(work.write, writer, prompts))
    ours, drafts = median(seconds for seconds, _ in rounds), rounds[0][1]
    replies = [draft.reply().text for draft in drafts]
    distinct, steps, least = least_seconds(work, drafts, peak := max(peak, matrix_peak(device)))
    print(f"  {'writer':14}{'seconds':>9}{'ratio':>7}{'same replies':>14}")
    for name, (seconds, theirs) in {"shotorder": (ours, replies), **results}.items():
        same = sum(map(str.__eq__, replies, theirs))
        print(f"  {name:14}{seconds:9.1f}{seconds / ours:7.1f}{same:14}")
    print(
        f"  Our rounds took {' and '.join(f'{x:.1f}' for x, _ in rounds)} s, and the one-off check "
        f"{check_seconds:.1f} s. Near ties took {writer.plain.tokens_computed // 2:,} tokens.\n"
        f"  {distinct:,} distinct prompt tokens and {steps:,} written ones need {least:.1f} s at "
        f"{peak / 1e9:.0f} GFLOP/s, which is {least / ours:.0%} of our time."
    )
    picked = slice(None, None, len(prompts) // CHECKED_ONE_AT_A_TIME)
    singly = work.write(OneAtATime(work.model), prompts[picked])
    if [x.written for x in singly] != [x.written for x in drafts[picked]]:
        raise CheckError("Batching changed a reply, so these timings mean nothing.")


def writing_memory(experiment: Experiment, device: Any) -> None:
    """The peak only grows, so the smaller study goes first."""
    work = Workload.of(experiment, device)
    writer, peaks = Together(work.model), []
    for items in (len(work.prompts[0]) // 10, len(work.prompts[0])):
        started = time.perf_counter()
        work.write(writer, [prompt for of_one in work.prompts for prompt in of_one[:items]])
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
        print(f"  {items} items: {time.perf_counter() - started:.0f} s, {peaks[-1]:.2f} GiB")
    print(f"  Ten times the items take {peaks[1] / peaks[0]:.2f} times the memory.")
