"""Time lm-eval, both engines and any servers on one study, and check that they agree."""

import math
import random
import time
from collections.abc import Callable
from contextlib import closing
from statistics import median
from typing import Any

import torch

from shotorder.backends.harness import Harness
from shotorder.backends.interface import (
    PLAIN_TOLERANCE,
    SERVER_TOLERANCE,
    SHARED_TOLERANCE,
    Candidate,
    Connection,
    HarnessResult,
    score_all,
)
from shotorder.backends.local.model import load_model
from shotorder.backends.local.plain import Plain
from shotorder.backends.local.private import onednn_linear
from shotorder.backends.local.self_check import fastest_exact
from shotorder.backends.servers.backend import connect
from shotorder.backends.servers.scorer import ServerScorer
from shotorder.errors import CheckError
from shotorder.plan.experiment import Case, Experiment
from shotorder.run.records import candidates_of, unshared_tokens

HARNESS_SETTINGS = [("sdpa", 1), ("sdpa", 4), ("eager", 1)]
TRIAL_CASES, TRIAL_ROUNDS = 4, 3
SAMPLED_CONDITIONS, SAMPLED_ITEMS = 6, 12
CONCURRENCIES = 4, 64
Setting = tuple[str, int]


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def matrix_peak(device: Any) -> float:
    """The best float32 rate, in FLOP/s, over a few shapes and the kernels on offer."""
    kernels = [torch.nn.functional.linear]
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        kernels.append(lambda x, w: onednn_linear(x, w, None))
    rates = []
    for size in (768, 1536) if device.type == "cpu" else (8192,):
        matrix = torch.randn(size, size, device=device)
        rates += [2 * size**3 / timed(k, matrix, matrix)[0] for k in kernels for _ in range(12)]
    return max(rates)


def fastest_setting(harnesses: dict[Setting, Harness], trial: list[Case]) -> Setting:
    """Settings take turns, so that a slow spell of the machine hits them all."""
    seconds = dict.fromkeys(harnesses, math.inf)
    for _ in range(TRIAL_ROUNDS):
        for setting, harness in harnesses.items():
            seconds[setting] = min(seconds[setting], timed(harness.score, trial)[0])
    for (attention, batch_size), best in seconds.items():
        print(f"  lm-eval trial, {attention} at batch size {batch_size}: {best:.2f} s")
    return min(seconds, key=seconds.__getitem__)


def through_server(
    name: str, address: str, experiment: Experiment, candidates: list[Candidate]
) -> tuple[float, list[list[float]], int]:
    """Seconds, scores and tokens at the faster of two concurrencies, each from an empty cache."""
    tries = {}
    with closing(connect(name, experiment.files, Connection((address,), 64))) as server:
        for concurrency in CONCURRENCIES:
            scorer = ServerScorer(server, concurrency)
            if scorer.concurrency not in tries:
                server.forget()
                seconds, scores = timed(score_all, scorer, candidates)
                tries[scorer.concurrency] = seconds, scores, scorer.tokens_computed
                version = server.served.version
                print(f"  {name} {version}, {scorer.concurrency} at a time: {seconds:.1f} s")
    return min(tries.values())


def load_harnesses(
    experiment: Experiment, device: Any
) -> tuple[dict[str, Any], dict[Setting, Harness]]:
    plan, dataset = experiment.plan, experiment.dataset
    models = {
        name: load_model(experiment.files, device, "float32", name) for name in ("sdpa", "eager")
    }
    task = plan.study.scoring.harness_task
    return models, {
        (name, size): Harness(
            models[name], experiment.files.load_tokenizer(), dataset, plan.tokenization, task, size
        )
        for name, size in HARNESS_SETTINGS
    }


def harness_estimate(experiment: Experiment, device: Any) -> Callable[[], float]:
    """Each call times lm-eval on a new random sample, and scales that to the whole grid."""
    plan, rng = experiment.plan, random.Random(0)

    def sample(items: int) -> list[Case]:
        name = rng.choice(plan.conditions).name
        return [experiment.case(name, item) for item in rng.sample(plan.items, items)]

    _, harnesses = load_harnesses(experiment, device)
    harness = harnesses[fastest_setting(harnesses, sample(TRIAL_CASES))]

    def estimate() -> float:
        groups = [sample(SAMPLED_ITEMS) for _ in range(SAMPLED_CONDITIONS)]
        seconds = timed(lambda: [harness.score(group) for group in groups])[0]
        return (
            seconds / (SAMPLED_CONDITIONS * SAMPLED_ITEMS) * len(plan.conditions) * len(plan.items)
        )

    return estimate


def compare(experiment: Experiment, device: Any, servers: dict[str, str]) -> None:
    plan = experiment.plan
    groups = [[experiment.case(each.name, item) for item in plan.items] for each in plan.conditions]
    candidates = candidates_of(case for group in groups for case in group)
    print(f"\n{plan.study.name}: {len(groups)} conditions x {len(plan.items)} items on {device}")
    trial, (models, harnesses) = groups[-1][:TRIAL_CASES], load_harnesses(experiment, device)
    attention, batch_size = fastest_setting(harnesses, trial)
    harness, model = harnesses[attention, batch_size], models[attention]
    longest = max(candidates, key=lambda each: len(each.tokens))
    check_seconds, (shared, notes) = timed(fastest_exact, model, longest, SHARED_TOLERANCE)
    plain, peak = Plain(model), matrix_peak(device)
    # A machine's speed drifts, so `shared` runs before, between and after the slow two.
    rounds = [timed(score_all, shared, candidates)]
    harness_seconds, harness_results = timed(lambda: [harness.score(group) for group in groups])
    rounds.append(timed(score_all, shared, candidates))
    served = {x: through_server(x, servers[x], experiment, candidates) for x in servers}
    plain_seconds, plain_scores = timed(score_all, plain, candidates)
    rounds.append(timed(score_all, shared, candidates))
    shared_seconds, peak = median(each[0] for each in rounds), max(peak, matrix_peak(device))

    expected = [harness_result for group in harness_results for harness_result in group]
    shared_gap = max(largest_gap(scores, expected) for _, scores in rounds)
    plain_gap = largest_gap(plain_scores, expected)
    server_gaps = {name: largest_gap(scores, expected) for name, (_, scores, _) in served.items()}
    # Padding rounds differently, so `plain` meets its own tolerance at batch size 1.
    exact_gap = plain_gap
    if batch_size > 1:
        unpadded = harnesses[attention, 1].score(trial)
        exact_gap = largest_gap(score_all(Plain(model), candidates_of(trial)), unpadded)
    embeddings = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    flop = 2 * sum(p.numel() for p in model.parameters() if p.dim() > 1 and p not in embeddings)
    unshared = sum(unshared_tokens(case) for group in groups for case in group)
    print(f"  {'engine':10}{'tokens':>9}{'seconds':>9}{'ratio':>7}{'of peak':>9}{'gap':>9}")
    for name, tokens, seconds, gap in (
        ("lm-eval", unshared, harness_seconds, 0),
        ("plain", plain.tokens_computed, plain_seconds, plain_gap),
        ("shared", shared.tokens_computed // len(rounds), shared_seconds, shared_gap),
        *((name, count, took, server_gaps[name]) for name, (took, _, count) in served.items()),
    ):
        ratio, share = harness_seconds / seconds, flop * tokens / seconds / peak
        print(f"  {name:10}{tokens:9,}{seconds:9.1f}{ratio:7.1f}{share:9.0%}{gap:9.1e}")
    print(
        f"  Matrix peak {peak / 1e9:.0f} GFLOP/s; kernels: {notes.get('kernels')}.\n"
        f"  `shared` is the median of {', '.join(f'{each[0]:.1f}' for each in rounds)} s.\n"
        f"  With its one-off check against plain ({check_seconds:.1f} s), the ratio is "
        f"{harness_seconds / (shared_seconds + check_seconds):.1f}."
    )
    are_exact = exact_gap <= PLAIN_TOLERANCE and max(plain_gap, shared_gap) <= SHARED_TOLERANCE
    if not (are_exact and max(server_gaps.values(), default=0) <= SERVER_TOLERANCE):
        raise CheckError("The engines disagree with lm-eval, so these timings mean nothing.")


def largest_gap(found: list[list[float]], expected: list[HarnessResult]) -> float:
    pairs = zip(found, [total for each in expected for total in each.sums], strict=True)
    return max(abs(math.fsum(ours) - theirs) / len(ours) for ours, theirs in pairs)
