"""Ray on this machine's loopback."""

import ipaddress
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from helpers import predictions, read_json, shotorder, tickets, write_lines


def listening(processes):
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {x.laddr.ip for x in process.net_connections() if x.status == "LISTEN"}
    return {ipaddress.ip_address(each.removeprefix("::ffff:")) for each in found}


@pytest.mark.slow
@pytest.mark.parametrize("kill", [False, True])
def test_two_workers_give_one_process_its_predictions(bench, kill):
    write_lines(bench.folder / "items.jsonl", tickets("items"))
    study = {"items": {"count": 60}, "orders": "all", "scoring": {"verify": 26}}
    alone, out = bench.run(**study), bench.new_out()
    command = [sys.executable, "-m", "shotorder", "run", bench.study(**study), "--out", out]
    with psutil.Popen(
        [*command, "--ray", "local", "--workers", "2"], stderr=subprocess.PIPE
    ) as run:
        while run.poll() is None and not (out / "records.jsonl").exists():
            time.sleep(0.01)
        assert run.poll() is None, run.stderr.read()
        family = run.children(recursive=True)
        workers = [each for each in family if "_Actor" in " ".join(each.cmdline())]
        assert len(workers) == 2
        if kill:
            workers[0].kill()
            assert read_json(out / "manifest.json")["status"] == "running"
        addresses = listening([run, *family])
        said = run.communicate()[1]
    assert run.returncode == 0, said
    assert addresses and all(each.is_loopback for each in addresses)
    assert predictions(out) == predictions(alone)
    assert read_json(out / "manifest.json")["engine"]["details"]["workers"] == 2
    shotorder("audit", "--out", out)


@pytest.mark.slow
def test_a_search_on_two_workers_makes_one_process_its_choice(bench):
    write_lines(bench.folder / "items.jsonl", tickets("items"))
    study = {"items": {"count": 40}, "orders": "all", "scoring": {"verify": "none"}}
    alone, out = bench.search("--budget", "30%", **study), bench.new_out()
    flags = ["--budget", "30%", "--out", out, "--ray", "local", "--workers", "2"]
    subprocess.run(
        [sys.executable, "-m", "shotorder", "search", bench.study(**study), *flags], check=True
    )
    shotorder("audit", out)
    assert predictions(out) == predictions(alone)
    assert read_json(out / "search.json")["choice"] == read_json(alone / "search.json")["choice"]


@pytest.mark.slow
def test_two_workers_reorder_a_list_as_one_process_does(bench):
    rows = [row | {"notes": row["ticket"].split()[:4]} for row in tickets("items")[:20]]
    write_lines(bench.folder / "items.jsonl", rows)
    study = {
        "prompt": {"template": "{{notes | join(', ')}}\nTeam:"},
        "data": {"pool": None},
        "vary": {"order": {"notes": ["forward", {"shuffle": 2}]}},
        **dict.fromkeys(["items", "examples"]),
    }
    alone, out = bench.run(**study), bench.new_out()
    command = [sys.executable, "-m", "shotorder", "run", bench.study(**study), "--out", out]
    subprocess.run([*command, "--ray", "local", "--workers", "2"], check=True)
    shotorder("audit", out)
    assert predictions(out) == predictions(alone)


def test_options_that_would_be_ignored(bench):
    assert "--workers is for --ray" in bench.refusal("--workers", 2)
    assert "--ray is for a full run" in bench.refusal("--ray", "local", "--smoke")
