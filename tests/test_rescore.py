"""`audit --rescore` of a 16-bit run takes no tolerance from the run."""

import json

import numpy as np
import pytest
from helpers import read_json, read_lines, reseal, shotorder, write_lines

from shotorder.audit import rescore
from shotorder.prompt.prompt import Candidate


@pytest.mark.slow
def test_invented_noise_excuses_no_score(bench):
    out = bench.run("--verify", "none", model={"dtype": "float16"})
    assert (
        "own pass in float16 set that tolerance" in shotorder("audit", out, "--rescore", 1).stdout
    )
    manifest, records = read_json(out / "manifest.json"), read_lines(out / "records.jsonl")
    manifest["noise"]["largest_gap"], manifest["verification"]["tolerance"] = 0.25, 1.0
    (out / "manifest.json").write_text(json.dumps(manifest))
    for choice, logprobs in enumerate(records[0]["logprobs"]):
        logprobs[:] = [each - 0.5 for each in logprobs]
        records[0]["scores"][choice] -= 0.5 * len(logprobs)
    write_lines(out / "records.jsonl", records)
    reseal(out)
    shotorder("audit", out)
    assert "but the model gives" in shotorder("audit", out, "--rescore", 20, code=1).stdout


def audited(monkeypatch, bench, leads, stored_leads):
    """Rescore two-choice records whose leads rounding moves by 0.2, toward choice 0."""

    def totals(values):
        return [np.array([-2 + lead / 2, -2 - lead / 2]) for lead in values]

    choices = [Candidate(np.zeros(2, np.int32), 1)] * 2
    sample = [rescore._Sampled("here", choices, x, np.ones(2)) for x in totals(stored_leads)]
    by_type = {"float32": totals(leads), "bfloat16": totals(np.add(leads, 0.2))}
    monkeypatch.setattr(rescore, "_sample", lambda *_: sample)
    monkeypatch.setattr(rescore, "_totals", lambda _, __, dtype, ___: by_type[dtype])
    out = bench.run("--verify", "none", model={"dtype": "bfloat16"})
    return lambda code: shotorder("audit", out, "--rescore", 40, code=code).stdout


@pytest.mark.parametrize(
    ("lead", "altered", "code", "expected"),
    [
        (0.1, 2, 0, "2 predictions differ from float32's"),
        (0.1, 20, 1, "20 of 40 predictions differ from float32's, but bfloat16 changed only 0"),
        (0.6, 1, 1, "the prediction is 1, but the model puts choice 0 ahead by 0.6"),
    ],
)
def test_predictions_changed_within_the_tolerance(
    monkeypatch, bench, lead, altered, code, expected
):
    stored = [-0.01] * altered + [lead] * (40 - altered)
    said = audited(monkeypatch, bench, [lead] * 40, stored)(code)
    assert expected in said and "but the model gives" not in said
