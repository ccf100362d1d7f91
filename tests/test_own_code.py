"""A Python function as the model, and as the metric."""

import re
import threading

import pytest
from helpers import read_json, read_lines, shotorder
from logs import Log, flips_of, with_documents
from test_lists import by_content, documents_study, first_two, questions

import shotorder as api

APP = """
from neighbour import first

def answer(request):
    row = request["row"]
    assert "answer" not in row and row["documents"][0] in request["messages"][-1]["content"]
    if row["id"] == 3:
        raise KeyError("canary")
    return {"role": "assistant", "content": first(row.pop("documents"))}
"""
SCORE = """
def grade(answer, row):
    if row["id"] == 3:
        raise ValueError("canary")
    return {4: 0.5, 5: 7}.get(row["id"], row["answer"] in answer)
"""
ORDERS = ["forward", "reverse"]


def with_app(bench, **changes):
    (bench.folder / "app.py").write_text(APP)
    (bench.folder / "neighbour.py").write_text("def first(entries): return entries[0]")
    study = documents_study(bench, questions([4] * 20), ORDERS, **changes)
    return study | {"model": {"id": None, "python": "app.py:answer"}}


def public_text(out):
    return "".join(path.read_text() for path in out.iterdir())


def test_a_function_is_the_model_and_its_exception_is_a_private_failure(bench):
    study, out = bench.study(**with_app(bench)), bench.new_out()
    assert "--allow-code" in bench.refusal_of(study)
    shotorder("run", study, "--plan-only", "--out", bench.new_out())
    said = shotorder("run", study, "--out", out, "--allow-code").output
    shotorder("audit", out, "--private", f"{out}-private")
    counts = read_json(out / "summary.json")["conditions"]
    assert [(x["correct"], x["n"], x["failed"]) for x in counts.values()] == [
        (5, 19, 1),
        (4, 19, 1),
    ]
    assert "canary" not in said + public_text(out)
    assert "KeyError: 'canary'" in (bench.folder / f"{out.name}-private" / "errors.log").read_text()


def test_a_changed_file_is_neither_run_nor_reused(bench):
    out = bench.run("--allow-code", **with_app(bench))
    (bench.folder / "app.py").write_text(APP + "# changed")
    assert "is pinned" in bench.refusal_of(out / "plan.json", "--allow-code")
    shotorder(
        "run",
        bench.folder / "study.yaml",
        "--allow-code",
        "--reuse",
        out,
        "--out",
        again := bench.new_out(),
    )
    assert read_json(again / "reuse.json")["count"] == 0


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("app.py:missing", [], "no function"),
        ("gone.py:answer", [], "no such file"),
        ("app:answer", [], "app.py:answer"),
        ("app.py:answer", ["--max-cost", 1], "behind an endpoint"),
        ("app.py:answer", ["--endpoint", "http://127.0.0.1:1"], "remove --endpoint"),
    ],
)
def test_refusals(bench, name, flags, expected):
    study = with_app(bench) | {"model": {"id": None, "python": name}}
    assert expected in bench.refusal("--allow-code", *flags, **study)


@pytest.mark.parametrize("label", ["answer", None])
def test_a_function_is_the_metric_and_its_exception_is_no_score(bench, endpoint, label):
    endpoint.answer = by_content
    (bench.folder / "score.py").write_text(SCORE)
    study = documents_study(bench, questions([4] * 30), ORDERS)
    study |= {
        "generation": {"match": {"python": "score.py:grade"}},
        "data": {"pool": None, "label": label},
    }
    assert "--allow-code" in bench.refusal(**study) and not endpoint.requests
    out = bench.run(trust=["--allow-code"], **study)
    shotorder("audit", out)
    rows = api.read_run(out).table().to_pylist()
    metrics = {row["item"]: (row["metric"], row["failure"]) for row in rows}
    assert [metrics[n] for n in (2, 3, 4, 5)] == [
        (1, None),
        (None, "metric-exception"),
        (0.5, None),
        (None, "metric-exception"),
    ]
    assert read_json(out / "analysis.json")["conditions"]["forward"]["accuracy"] == 27.5 / 28
    assert "canary" not in public_text(out)


def test_the_api_takes_functions_and_a_whole_application_needs_no_prompt(bench):
    documents_study(bench, questions([4] * 12), ORDERS)
    seen, threads = [], set()

    async def application(request):
        seen.append(request["row"]), threads.add(threading.get_ident())
        return first_two([{"content": " ".join(request["row"]["documents"])}])

    keys = {
        "model": application,
        "data": {"items": bench.folder / "items.jsonl", "label": "answer"},
        "generation": {"match": {"python": lambda answer, row: row["answer"] in answer}},
        "vary": {"order": {"documents": "reverse"}},
    }
    run = api.load_study(keys).run(bench.new_out())
    assert [x["correct"] for x in run.summary()["conditions"].values()] == [6, 6]
    assert set(seen[0]) == {"id", "question", "documents", "gold"} and len(threads) == 1
    assert len(flips_of(run.path)) == 12
    shotorder("audit", run.path)
    assert "Python API" in bench.refusal_of(run.path / "plan.json", "--allow-code")


@pytest.mark.parametrize("result", [None, 3, ["a"], {"answer": "a"}, {"content": 3}])
def test_what_is_no_reply_fails(bench, result):
    documents_study(bench, questions([2] * 12), ORDERS)
    keys = {"model": lambda _: result, "data": {"items": bench.folder / "items.jsonl"}}
    with pytest.raises(api.InputError, match="failed for 10 of the first 10"):
        api.load_study(keys | {"vary": {"order": {"documents": "reverse"}}}).run(bench.new_out())


def test_a_function_can_answer_logged_requests(tmp_path):
    (tmp_path / "app.py").write_text(
        "def answer(request):\n"
        "    return f\"{request['row']['max_tokens']} {request['messages'][-1]['content'][:13]}\""
    )
    log = Log(
        tmp_path, list(map(with_documents, range(5))), model=("--model", tmp_path / "app.py:answer")
    )
    log.run("--allow-code")
    assert all(
        re.fullmatch(r"20 <doc>fact \d-\d", x["text"])
        for x in read_lines(log.private / "replies.jsonl")
    )
    assert len(log.flips()) == 5
