"""Have the model write probes, as Lu et al. do, and freeze them before any is scored."""

from pathlib import Path

from shotorder.atomic import write_atomically
from shotorder.backends.interface import Sampling
from shotorder.data.rows import normalised
from shotorder.design import probes
from shotorder.design.experiment import Experiment
from shotorder.errors import InputError
from shotorder.hashing import hash_rank, sha256_text
from shotorder.running.crew import Crew
from shotorder.running.options import Observer
from shotorder.store.folder import GENERATED, GENERATED_TEXT, RunFolder, read_json
from shotorder.store.formats import Condition, json_text
from shotorder.version import FORMAT

GENERATING = "Sampling probes"
_BATCH = 24


def generate_probes(
    planned: Experiment, crew: Crew, folder: RunFolder, private: Path, observer: Observer
) -> None:
    groups, like = planned.plan.groups(), planned.draw.items[planned.plan.items[0]]
    literals = probes.literal_parts(planned.resources.template, like)
    observer.stage(GENERATING, sum(map(len, groups.values())))
    # A resumed run takes what the model wrote before.
    is_frozen = (folder.path / GENERATED).is_file()
    samples: dict[str, str] = read_json(private / GENERATED_TEXT)["samples"] if is_frozen else {}
    texts: dict[str, str] = {}
    frozen: dict[str, list[dict[str, str]]] = {}
    for group, conditions in groups.items():
        for start in range(0, len(conditions), _BATCH):
            batch = conditions[start : start + _BATCH]
            if not is_frozen:
                samples |= _sample(planned, crew, batch, literals)
            observer.advance(GENERATING, len(batch))
        known = [*planned.draw.items.values(), *planned.draw.reserved.values()]
        seen = {normalised(each.question) for each in known}
        seen |= {normalised(each.question) for each in planned.draw.examples.values()}
        frozen[group] = []
        for source in conditions:
            for question in probes.questions_in(samples[source.name], literals):
                item = probes.probe(f"generated:{len(texts)}", question, like)
                if normalised(question) not in seen and planned.can_score(item, conditions):
                    seen.add(normalised(question))
                    texts[str(item.id)] = question
                    origin = {"condition": source.name, "sha256": sha256_text(question)}
                    frozen[group].append({"id": str(item.id), **origin})
                    planned.add_probe(group, item)
    kept = {"format": FORMAT, "samples": samples, "probes": texts}
    write_atomically(private / GENERATED_TEXT, json_text(kept))
    hashes = {name: sha256_text(text) for name, text in samples.items()}
    folder.write(GENERATED, {"format": FORMAT, "samples": hashes, "probes": frozen})


def _sample(
    planned: Experiment, crew: Crew, conditions: list[Condition], literals: list[str]
) -> dict[str, str]:
    study, encoder = planned.plan.study, planned.encoder
    # Text that ends in white space ends in a token that the model rarely saw, and derails it.
    opening = literals[0].rstrip()
    prompts = [encoder.prompt_tokens((planned.lead(x) + opening).rstrip()) for x in conditions]
    room = planned.plan.tokenization.max_tokens - max(map(len, prompts))
    if room < 1:
        raise InputError("The examples leave the model no room to write probes")
    answers = [study.prompt.answer_separator + each for each in planned.plan.choices or []]
    fixed = [*literals, *map(str.rstrip, literals), *answers, study.prompt.example_separator, "\n"]
    settings = Sampling(
        max_tokens=min(study.probing.max_tokens, room),
        temperature=study.probing.temperature,
        seed=int.from_bytes(hash_rank(study.probing.seed, conditions[0].name)[:4]),
        stop_tokens=encoder.stop_tokens,
        top_k=study.probing.top_k,
        repeatable={token for each in encoder.encode(fixed) for token in each},
    )
    sampled = crew.write(prompts, settings)
    return {
        condition.name: opening + encoder.decode(tokens)
        for condition, (tokens, _) in zip(conditions, sampled, strict=True)
    }
