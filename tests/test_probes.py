"""Probes are frozen, scored, verified and audited like items."""

import json
from pathlib import Path

import pytest
from helpers import read_json, read_lines, reseal, shotorder, tickets, write_lines

from shotorder.run import generated_probes


def probe_prompts(out):
    lines = read_lines(Path(f"{out}-private") / "prompts.jsonl")
    return {(x["condition"], x["probe"]): x["contexts"][0] for x in lines if "probe" in x}


def test_content_free_and_pool_probes(bench):
    out = bench.run(probes=["content-free", "pool"], probing={"pool_rows": 4})
    plan, prompts = read_json(out / "plan.json"), probe_prompts(out)
    assert [prompts["zero", f"content-free:{n}"] for n in range(3)] == [
        f"Ticket: {filler}\nTeam:" for filler in ("N/A", "", "[MASK]")
    ]
    shown = {f"pool:{row}" for each in plan["conditions"] for row in each["examples"]}
    assert len(plan["probes"]) == 7 and not shown & set(plan["probes"])
    assert all(x["gold"] is None and x["harness_scores"] for x in read_lines(out / "probes.jsonl"))
    analysis = read_json(out / "analysis.json")
    assert set(analysis["calibration"]) == {"batch", "contextual"}
    assert analysis["ranking"]["pool"]["local_entropy"]["sets"]["A"]["probes"] == 4

    probes = read_lines(out / "probes.jsonl")
    probes[0]["scores"][0] -= 1
    write_lines(out / "probes.jsonl", probes[:-1])
    reseal(out)
    found = shotorder("audit", "--out", out, code=1).stdout
    assert "probes.jsonl, condition zero, item 'content-free:0': scores[0]" in found
    assert "the record is missing" in found


def test_overlong_pool_rows_are_no_probes_when_overlong_items_are_dropped(bench):
    rows = tickets("pool")
    used = {x for each in bench.plan()["conditions"] for x in each["examples"]}
    long = [row for row in rows if row["id"] not in map(str, used)][::2]
    for row in long:
        row["ticket"] *= 200
    write_lines(bench.folder / "pool.jsonl", rows)
    changes = {"probes": "pool", "probing": {"pool_rows": 6}}
    assert "probe 'pool:" in bench.refusal(**changes)
    out = bench.run("--verify", 2, items={"overlong": "drop"}, **changes)
    kept = read_json(out / "plan.json")["probes"]
    assert 0 < len(kept) < 6 and not {f"pool:{row['id']}" for row in long} & set(kept)


def test_generated_probes_are_frozen_as_hashes_before_they_are_scored(bench, monkeypatch):
    sample = generated_probes._sample

    def with_a_ticket(*arguments):
        """Random weights never write the template."""
        found = sample(*arguments)
        return {name: f"Ticket: lost parcel {name}\nTeam: x\n{x}" for name, x in found.items()}

    monkeypatch.setattr(generated_probes, "_sample", with_a_ticket)
    out = bench.run(probes="generated", probing={"max_tokens": 8})
    assert "lost parcel A_reverse\nTeam:" in probe_prompts(out)["A_forward", "generated:1"]
    assert not any("lost parcel" in path.read_text() for path in out.iterdir())
    assert "generated" in read_json(out / "analysis.json")["ranking"]
    assert "went unchecked" in shotorder("audit", "--out", out).stdout
    kept = Path(f"{out}-private") / "generated-text.json"
    text = read_json(kept)
    text["probes"]["generated:0"] += "!"
    kept.write_text(json.dumps(text))
    found = shotorder("audit", "--out", out, "--private", kept.parent, code=1).stdout
    assert 'probe "generated:0": sha256' in found


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"probing": {"top_k": 5}}, "needs `generated`"),
        ({"probes": "pool", "probing": {"pool_rows": 900}}, "probing.pool_rows"),
        ({"probes": "contentfree"}, "content-free"),
    ],
)
def test_refusals(bench, changes, expected):
    assert expected in bench.refusal(**changes)


@pytest.mark.slow
def test_a_real_model_writes_probes_that_follow_the_template(bench):
    out = bench.run(
        *("--verify", 1),
        model={"id": "openai-community/gpt2"},
        items={"count": 1},
        examples={"sets": 1},
        orders="all",
        probes="generated",
        probing={"max_tokens": 80, "temperature": 1},
    )
    assert len(read_json(out / "generated-probes.json")["probes"]["A"]) >= 5
