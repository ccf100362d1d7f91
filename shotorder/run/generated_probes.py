"""Have the model write probes, as Lu et al. do, and freeze them before any is scored."""

from dataclasses import replace
from pathlib import Path

from shotorder.atomic import write_atomically
from shotorder.backends.interface import Sampling
from shotorder.data.rows import Item, normalised
from shotorder.errors import InputError, StoredFileError
from shotorder.hashing import hash_rank, sha256_text
from shotorder.plan import probes
from shotorder.plan.experiment import Experiment
from shotorder.prompt.encoding import reply_request
from shotorder.prompt.prompt import Prompt
from shotorder.run.executor import Executor
from shotorder.run.options import Observer
from shotorder.store.documents import GeneratedProbes, GeneratedText
from shotorder.store.folder import GENERATED, GENERATED_TEXT, RunFolder
from shotorder.store.formats import Condition
from shotorder.store.json_text import json_text
from shotorder.store.upgrade import FORMAT

GENERATING = "Sampling probes"
_BATCH = 24


def generate_probes(
    experiment: Experiment, executor: Executor, folder: RunFolder, private: Path, observer: Observer
) -> None:
    groups, like = experiment.plan.groups(), experiment.draw.items[experiment.plan.items[0]]
    literals = probes.literal_parts(experiment.dataset.template, like)
    observer.stage(GENERATING, sum(map(len, groups.values())))
    # A resumed run takes what the model wrote before.
    is_frozen = (folder.path / GENERATED).is_file()
    samples = _frozen_samples(folder, private, groups) if is_frozen else {}
    texts: dict[str, str] = {}
    frozen: dict[str, list[dict[str, str]]] = {}
    for group, conditions in groups.items():
        for start in range(0, len(conditions), _BATCH):
            batch = conditions[start : start + _BATCH]
            if not is_frozen:
                samples |= _sample(experiment, executor, batch, literals)
            observer.advance(GENERATING, len(batch))
        known = [*experiment.draw.items.values(), *experiment.draw.reserved.values()]
        seen = {normalised(item.question) for item in known}
        seen |= {normalised(example.question) for example in experiment.draw.examples.values()}
        frozen[group] = []
        for source in conditions:
            for question in probes.questions_in(samples[source.name], literals):
                item = probes.probe(f"generated:{len(texts)}", question, like)
                if normalised(question) not in seen and _fits(experiment, item, conditions):
                    seen.add(normalised(question))
                    texts[str(item.id)] = question
                    origin = {"condition": source.name, "sha256": sha256_text(question)}
                    frozen[group].append({"id": str(item.id), **origin})
                    experiment.add_probe(group, item)
    kept = {"format": FORMAT, "samples": samples, "probes": texts}
    write_atomically(private / GENERATED_TEXT, json_text(kept))
    hashes = {name: sha256_text(text) for name, text in samples.items()}
    folder.write(GENERATED, {"format": FORMAT, "samples": hashes, "probes": frozen})


def _frozen_samples(
    folder: RunFolder, private: Path, groups: dict[str, list[Condition]]
) -> dict[str, str]:
    """What the model wrote in an earlier attempt, if it is still what that attempt froze."""
    samples = RunFolder(private).read(GeneratedText, GENERATED_TEXT).samples
    hashes = {name: sha256_text(text) for name, text in samples.items()}
    names = {condition.name for conditions in groups.values() for condition in conditions}
    if hashes != folder.read(GeneratedProbes, GENERATED).samples or samples.keys() != names:
        raise StoredFileError(
            f"{private / GENERATED_TEXT} is not the text that {GENERATED} froze; restore it"
        )
    return samples


def _fits(experiment: Experiment, probe: Item, conditions: list[Condition]) -> bool:
    try:
        return all(experiment.builders[condition.name].fits(probe) for condition in conditions)
    except InputError:
        return False


def _sample(
    experiment: Experiment, executor: Executor, conditions: list[Condition], literals: list[str]
) -> dict[str, str]:
    """By condition, what the model writes after its examples and the template's opening words."""
    plan, encoder, study = experiment.plan, experiment.encoder, experiment.plan.study
    like, opening, requests = experiment.draw.items[plan.items[0]], literals[0].rstrip(), []
    for condition in conditions:
        renderer = experiment.builders[condition.name].renderer(like.id)
        # Text that ends in white space ends in a token that the model rarely saw, and derails it.
        text = renderer.render_probe(opening, like.row).text.rstrip()
        requests.append(reply_request(encoder.tokenizer, Prompt(text)))
    room = plan.tokenization.max_tokens - max(request.length for request in requests)
    if room < 1 or not encoder.tokenizer:
        raise InputError("The examples leave the model no room to write probes")
    answers = [study.prompt.answer_separator + choice for choice in plan.choices or []]
    fixed = [*literals, *map(str.rstrip, literals), *answers, study.prompt.example_separator, "\n"]
    sampling = Sampling(
        max_tokens=min(study.probing.max_tokens, room),
        temperature=study.probing.temperature,
        seed=0,
        stop_tokens=list(encoder.tokenizer.special_tokens),
        top_k=study.probing.top_k,
        repeatable={token for tokens in encoder.tokenizer.encode(fixed) for token in tokens},
    )
    seeds = (int.from_bytes(hash_rank(study.probing.seed, x.name)[:4]) for x in conditions)
    calls = [(x, replace(sampling, seed=seed)) for x, seed in zip(requests, seeds, strict=True)]
    replies = dict(executor.generate(calls))
    return {condition.name: opening + replies[n].text for n, condition in enumerate(conditions)}
