"""The real download code, against a local server that plays the hub."""

import gzip
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import pytest
from helpers import ROOT, read_json, shotorder

COMMIT = "ab" * 20
TRAIN, TEST = "main/train-00000-of-00001.jsonl", "main/test-00000-of-00001.jsonl"
HUB_STUDY = {
    "model": {"id": "acme/tiny"},
    "data": {"hub": "acme/tickets", "config": "main", "pool": "train", "items": "test"},
}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, server = unquote(urlparse(self.path).path), self.server
        server.requests.append(path)
        files = next(
            (x for name, x in server.repositories.items() if f"/{name}/" in path + "/"), {}
        )
        name = path.partition(f"/resolve/{COMMIT}/")[2]
        if server.is_down:
            self.answer(500, b"{}")
        elif files and path.startswith("/api/"):
            siblings = [
                {"rfilename": name}
                | (
                    {"lfs": {"size": len(x), "sha256": sha256(x), "pointerSize": 1}}
                    if is_large(name)
                    else {}
                )
                for name, x in files.items()
            ]
            info = {"id": "x/y", "sha": COMMIT, "siblings": siblings, "cardData": server.card}
            self.answer(200, json.dumps(info).encode())
        elif server.refusal and name in files:
            self.answer(server.refusal[0], b"{}", server.refusal[1])
        elif name in files:
            self.answer(200, server.corrupted.get(name, files[name]))
        else:
            self.answer(404, b"{}")

    do_HEAD = do_GET

    def answer(self, status, content, error_code=None):
        self.send_response(status)
        if error_code:
            self.send_header("X-Error-Code", error_code)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{sha256(content)}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def is_large(name):
    return name.endswith(".safetensors")


@pytest.fixture
def hub(bench, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    model = {path.name: path.read_bytes() for path in bench.model.iterdir()}
    data = {TRAIN: "pool.jsonl", TEST: "items.jsonl", "other/train.jsonl": "items.jsonl"}
    server.repositories = {
        "acme/tiny": model | {"onnx/model.onnx": b"unused", "pytorch_model.bin": b"unused"},
        "acme/tickets": {name: (bench.folder / file).read_bytes() for name, file in data.items()},
    }
    server.requests, server.corrupted, server.card, server.refusal = [], {}, None, None
    server.is_down = False
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def call(script, study, *flags, code=0, offline=False):
        """The hub's address is read on import, so this needs a process of its own."""
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_OFFLINE": str(int(offline)),
            "HF_HOME": str(bench.folder / "home"),
            "HF_TOKEN": "",
        }
        command = [sys.executable, ROOT / script, study, "--cache", bench.folder / "cache", *flags]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    def command(name, *flags, code=0, **changes):
        """The same in this process, which is quicker, on the hub study with `changes`."""
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_OFFLINE": server.is_offline,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for key, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{key}", value)
        study, cache = bench.study(**HUB_STUDY | changes), bench.folder / "cache"
        return shotorder(name, study, "--cache", cache, *flags, code=code).output

    server.call, server.command, server.is_offline = call, command, False
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_prepare_pins_and_then_everything_works_offline(hub, bench, monkeypatch):
    study = bench.study(**HUB_STUDY)
    assert f"acme/tickets at {COMMIT}" in hub.call("prepare.py", study)
    assert not [
        path for path in hub.requests if "onnx" in path or ".bin" in path or "other" in path
    ]
    hub.requests.clear()
    assert "is ready" in hub.call("prepare.py", study, offline=True)
    assert not hub.requests
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    out = bench.run(trust=["--cache", bench.folder / "cache"], **HUB_STUDY)
    pinned = read_json(out / "plan.json")["study"]
    assert pinned["model"]["revision"] == pinned["data"]["revision"] == COMMIT
    assert pinned["data"]["sha256"][TRAIN] == sha256((bench.folder / "pool.jsonl").read_bytes())


@pytest.mark.slow
def test_plan_only_downloads_no_weights(hub, bench):
    hub.call("run.py", bench.study(**HUB_STUDY), "--plan-only", "--out", bench.new_out())
    assert hub.requests and not [path for path in hub.requests if is_large(path)]


def test_card_names_the_files_of_a_split(hub, bench):
    files = [{"split": "train", "path": "other/tr*"}, {"split": "test", "path": [TEST]}]
    hub.card = {"configs": [{"config_name": "main", "data_files": files}]}
    output = hub.command("prepare")
    assert "other/train.jsonl" in output and TRAIN not in output


def test_download_with_another_hash_is_refused(hub, bench):
    hub.corrupted["model.safetensors"] = b"something else"
    assert "model.safetensors has SHA-256" in hub.command("prepare", code=2)


def test_file_that_changes_in_the_cache_is_refused(hub, bench):
    hub.command("prepare")
    next((bench.folder / "cache").rglob("train-*.jsonl")).write_text("{}")
    hub.is_offline = True
    assert "is pinned" in hub.command("prepare", code=2)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model": {"id": "acme/tiny", "sha256": {"config.json": "0" * 64}}}, "model.sha256 pins"),
        ({"model": {"id": "acme/absent"}}, "'acme/absent' is not local or cached"),
        ({"data": HUB_STUDY["data"] | {"items": "dev"}}, "for the split 'dev'"),
        ({"data": HUB_STUDY["data"] | {"config": None}}, "several kinds of 'train' file"),
    ],
)
def test_what_the_hub_cannot_supply(hub, bench, changes, expected):
    assert expected in hub.command("prepare", code=2, **changes)


def test_from_matches_by_hash_and_not_by_name(bench, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    sources = {TRAIN: bench.folder / "pool.jsonl", TEST: bench.folder / "items.jsonl"}
    hashes = {name: sha256(path.read_bytes()) for name, path in sources.items()}
    study = bench.study(data=HUB_STUDY["data"] | {"revision": COMMIT, "sha256": hashes})
    impostor = bench.folder / "impostors" / TRAIN
    impostor.parent.mkdir(parents=True)
    impostor.write_text("{}")
    prepare = ["prepare", study, "--cache", bench.folder / "cache"]
    assert "has its SHA-256" in shotorder(*prepare, "--from", impostor.parent, code=2).stderr
    shotorder(*prepare, "--from", bench.folder)
    shotorder(*prepare)


def pinned_files(output):
    """Those of the data set, in what `prepare` prints."""
    lines = output.partition("acme/tickets at")[2].splitlines()
    return [line.split()[1] for line in lines if line.startswith("  ")]


def offer(hub, names, config):
    hub.repositories["acme/tickets"] = {
        name: gzip.compress(b"{}") if name.endswith(".gz") else b"{}" for name in [*names, TEST]
    }
    hub.card = {"configs": [{"config_name": "main", **config}]}
    return HUB_STUDY["data"] | {"items": TEST}


@pytest.mark.parametrize(
    ("config", "taken", "left"),
    [
        ({"data_files": "data/*.jsonl"}, ["data/a.jsonl", "data/b.jsonl"], ["data/old/c.jsonl"]),
        ({"data_files": "**/train.csv"}, ["a/train.csv", "train.csv"], [".old/train.csv"]),
        ({"data_files": "data/*"}, ["data/a.jsonl.gz"], ["data/notes.rst", "data/.b.jsonl"]),
        ({"data_files": "./b.csv"}, ["b.csv"], ["a.csv"]),
        ({"data_dir": "en"}, ["en/training.jsonl"], ["en/test.jsonl", "fr/train.jsonl"]),
    ],
)
def test_a_cards_patterns_mean_what_they_do_to_datasets(hub, config, taken, left):
    data = offer(hub, taken + left, config)
    assert pinned_files(hub.command("prepare", data=data)) == [*taken, TEST]
    hub.is_offline = True
    assert pinned_files(hub.command("prepare", data=data)) == [*taken, TEST]


def test_a_gzipped_split_is_read(hub, bench):
    data = offer(hub, [], {"data_files": "data/*.jsonl.gz"})
    pool, items = ((bench.folder / name).read_bytes() for name in ("pool.jsonl", "items.jsonl"))
    hub.repositories["acme/tickets"] = {"data/a.jsonl.gz": gzip.compress(pool), TEST: items}
    out = bench.new_out()
    hub.command("run", "--plan-only", "--out", out, data=data)
    assert read_json(out / "plan.json")["conditions"] == bench.plan()["conditions"]


def test_given_pins_whose_names_need_the_card(hub):
    data = offer(hub, ["data/a.jsonl"], {"data_files": "data/*.jsonl"})
    data |= {"revision": COMMIT, "sha256": dict.fromkeys(["data/a.jsonl", TEST], sha256(b"{}"))}
    assert pinned_files(hub.command("prepare", data=data)) == ["data/a.jsonl", TEST]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("../*.jsonl", "is outside acme/tickets"),
        ("data/*.arrow", "has data/a.arrow, which is not CSV"),
        ("absent/*", "finds no usable files in acme/tickets"),
    ],
)
def test_a_card_that_cannot_be_followed(hub, pattern, expected):
    data = offer(hub, ["data/a.arrow"], {"data_files": pattern})
    assert expected in hub.command("prepare", code=2, data=data)


@pytest.mark.parametrize("refusal", [(401, "GatedRepo"), (403, "GatedRepo"), (403, None)])
@pytest.mark.parametrize("subject", ["model acme/tiny", "dataset acme/tickets"])
def test_a_gated_repository_is_named_as_one(hub, bench, refusal, subject):
    hub.refusal = refusal
    local = {"data": {}} if subject.startswith("model") else {"model": {}}
    said = hub.command("prepare", code=2, **local)
    assert f"The {subject} is gated" in said and "HF_TOKEN" in said


@pytest.mark.parametrize("command", ["prepare", "run"])
@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("config.json", {"model_type": "unheard_of"}, "has model type `unheard_of`"),
        ("config.json", {"model_type": "llava"}, "the architecture 'llava'"),
        ("config.json", {"architectures": ["BertModel"]}, "not a causal model"),
        ("adapter_config.json", {}, "has a PEFT adapter"),
    ],
)
def test_an_unusable_model_is_refused_before_its_weights_are_fetched(
    hub, bench, monkeypatch, command, name, changes, expected
):
    monkeypatch.chdir(bench.folder)
    files = hub.repositories["acme/tiny"]
    files[name] = json.dumps(json.loads(files.get(name, "{}")) | changes).encode()
    assert expected in hub.command(command, code=2)
    assert not any(map(is_large, hub.requests))


def test_a_hub_models_shards_and_templates_are_pinned_and_fetched(hub, bench):
    from safetensors.torch import load

    files, template = hub.repositories["acme/tiny"], "additional_chat_templates/tools.jinja"
    files["layers-0.safetensors"] = files.pop("model.safetensors")
    shards = dict.fromkeys(load(files["layers-0.safetensors"]), "layers-0.safetensors")
    index = {"metadata": {}, "weight_map": shards}
    files |= {"model.safetensors.index.json": json.dumps(index).encode(), template: b"{{ tools }}"}
    assert {"layers-0.safetensors", template} <= set(hub.command("prepare").split())
    hub.is_offline = True
    hub.command("run", "--out", bench.new_out())


def remember_as(bench, ending):
    """Rename the cache's pins to what an earlier version called them."""
    for path in list((bench.folder / "cache" / ".shotorder").iterdir()):
        path.rename(path.with_name(path.name.partition(".")[0] + ending))


@pytest.mark.parametrize("ending", [".json", ".2.json"])
def test_pins_that_an_earlier_version_remembered_serve_only_offline(hub, bench, ending):
    model = {"id": "acme/tiny", "revision": COMMIT}
    hub.command("prepare", model=model)
    remember_as(bench, ending)
    hub.repositories["acme/tiny"]["adapter_config.json"] = b"{}"
    assert "has a PEFT adapter" in hub.command("prepare", code=2, model=model)
    hub.is_offline = True
    assert "is ready" in hub.command("prepare", model=model)


def test_a_group_asks_the_hub_once_for_all_its_subjects(hub, bench, caplog):
    subjects = ["anatomy", "virology"]
    row = {"choices": list("wxyz"), "answer": 1}
    hub.repositories["cais/mmlu"] = {
        f"{subject}/{split}-00000-of-00001.jsonl": "".join(
            json.dumps(row | {"question": f"{split} {subject} {n}"}) + "\n" for n in range(5)
        ).encode()
        for subject in subjects
        for split in ("dev", "test")
    }
    group = {"group": "two", "task": [f"mmlu_{each}" for each in subjects]}
    (bench.folder / "two.yaml").write_text(json.dumps(group))
    study = {"task": "two.yaml", "data": None, "prompt": None, "examples": None}
    out = bench.new_out()
    hub.command("run", "--allow-task-code", "--out", out, **study)
    assert len([x for x in hub.requests if x.startswith("/api/datasets/")]) == 1
    data = read_json(out / "plan.json")["study"]["data"]
    assert (data["revision"], len(data["sha256"])) == (COMMIT, 4)
    assert data["files"]["mmlu_virology:pool"] == ["virology/dev-00000-of-00001.jsonl"]
    shotorder("audit", "--out", out, "--allow-task-code", "--cache", bench.folder / "cache")
    hub.is_down = True
    hub.command("prepare", "--allow-task-code", **study)
    assert commits_named(caplog) == [("acme/tiny", COMMIT), ("cais/mmlu", COMMIT)]


def commits_named(caplog):
    """Each repository and commit that a warning has named."""
    said = "\n".join(x.getMessage() for x in caplog.records if x.name.startswith("shotorder"))
    return sorted(re.findall(r"'(\w+/\w+)'.* ([0-9a-f]{40})", said))


def test_an_old_pin_of_a_branch_is_named(hub, bench, caplog):
    hub.command("prepare")
    assert not commits_named(caplog)
    hub.is_down = True
    hub.command("run", "--plan-only", "--out", bench.new_out())
    assert commits_named(caplog) == [("acme/tickets", COMMIT), ("acme/tiny", COMMIT)]


@pytest.mark.slow
def test_an_old_pin_is_named_on_standard_error(hub, bench):
    hub.command("prepare", model={})
    hub.is_down = True
    study = bench.study(data=HUB_STUDY["data"])
    assert COMMIT in hub.call("run.py", study, "--plan-only", "--out", bench.new_out())


def test_a_commit_that_the_study_names_needs_no_word(hub, bench, caplog):
    study = {"model": {"id": "acme/tiny", "revision": COMMIT}, "data": {}}
    hub.command("prepare", **study)
    remember_as(bench, ".json")
    hub.is_down = True
    hub.command("prepare", **study)
    assert not commits_named(caplog)


def download_with_another_tool(bench, commit):
    repository = bench.folder / "cache" / "models--acme--tiny"
    shutil.copytree(bench.model, repository / "snapshots" / commit)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs" / "main").write_text(commit)


def test_another_tools_download_is_named_and_replaces_no_pin(hub, bench, caplog):
    older = "cd" * 20
    download_with_another_tool(bench, older)
    for is_down, commit in [(True, older), (False, COMMIT), (True, COMMIT)]:
        hub.is_down = is_down
        assert f"acme/tiny at {commit}" in hub.command("prepare", data={})
    assert commits_named(caplog) == [("acme/tiny", COMMIT), ("acme/tiny", older)]


@pytest.mark.parametrize("option", [{"sep": ";"}, {"field": "test"}, {"skiprows": 2}])
@pytest.mark.parametrize(
    "named", [{}, {"pool": "a.csv"}, {"files": {"train": "*.csv"}}], ids=["card", "file", "files"]
)
def test_a_cards_reader_options_are_refused(hub, option, named):
    data = offer(hub, ["a.csv"], {"data_files": "a.csv", **option}) | named
    assert repr(list(option)) in hub.command("prepare", code=2, data=data)


@pytest.mark.parametrize("named", [{}, {"pool": "a.csv", "config": None}])
def test_the_options_of_other_files_and_a_description_are_no_obstacle(hub, named):
    data = offer(hub, ["a.csv", "b.csv"], {"data_files": "a.csv", "description": "Tickets"})
    hub.card["configs"].append({"config_name": "other", "data_files": "b.csv", "sep": ";"})
    assert pinned_files(hub.command("prepare", data=data | named)) == ["a.csv", TEST]


@pytest.mark.slow
def test_no_file_is_opened_in_the_locales_encoding(hub, bench, monkeypatch):
    hub.card = {"configs": [{"config_name": "main", "data_dir": "main"}]}
    monkeypatch.setenv("PYTHONWARNDEFAULTENCODING", "1")
    said = hub.call("run.py", bench.study(**HUB_STUDY), "--out", bench.new_out())
    assert not re.findall(re.escape(str(ROOT / "shotorder")) + ".*EncodingWarning", said)
