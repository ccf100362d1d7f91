"""Each limit, just past its edge."""

import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from helpers import HELPFUL, HOSTED, ROOT, shotorder, tickets, write_lines

from shotorder import limits

NOT_SIZES = ("DEFAULT_MAX_TOKENS", "PATTERN_SECONDS", "FORMULA_SECONDS")
NAMES = [name for name in vars(limits) if name.isupper() and name not in NOT_SIZES]


def zipped_zeros(path, size):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(size))
    return path


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def typed(bench, text):
    (bench.folder / "typed.yaml").write_text(text)
    return bench.refusal_of(bench.folder / "typed.yaml")


def as_pool(bench, name, text=None):
    if text is not None:
        (bench.folder / name).write_text(text)
    return bench.refusal(data={"pool": name})


def flag(bench, *flags):
    return shotorder("run", bench.study(), *flags, code=2).stderr


def long_question(bench, n):
    rows = tickets("items")[:6]
    write_lines(bench.folder / "items.jsonl", [rows[0] | {"ticket": "x" * n}, *rows[1:]])
    return bench.refusal(prompt={"template": "{{ticket}}"})


def many_rows(bench, n):
    columns = dict.fromkeys(["id", "ticket", "team"], pyarrow.nulls(n))
    pyarrow.parquet.write_table(pyarrow.table(columns), bench.folder / "big.parquet")
    said = as_pool(bench, "big.csv", "id,ticket,team\n" + "1,a,b\n" * n)
    assert said.replace(".csv", ".parquet") == as_pool(bench, "big.parquet")
    return said


def sets_of(shots, orders, sets=1):
    return {"examples": {"sets": sets, "shots": shots}, "orders": orders, "zero_shot": False}


def long_list(bench, n):
    prompt = {"template": "{{notes | join}} {{ticket}}", "lists": {"notes": ["a"] * n}}
    return bench.refusal(prompt=prompt, vary={"order": {"notes": "reverse"}})


def judged(bench, **judge):
    return bench.refusal(judge={"criteria": [HELPFUL]} | judge)


def extracting(bench, pattern):
    return bench.refusal(model=HOSTED, generation={"extract": {"regex": pattern}})


# Each takes the first size that is too large.
BEYOND = {
    "STUDY_BYTES": lambda b, n: b.refusal_of(sparse(b.folder / "big.yaml", n)),
    "STUDY_VALUES": lambda b, n: typed(b, f"orders: [{'1,' * (n - 2)}]"),
    "NESTING": lambda b, n: typed(b, f"orders: {'[' * n}{']' * n}"),
    "PLAN_BYTES": lambda b, n: b.refusal_of(sparse(b.folder / "big.json", n)),
    "DATA_FILE_BYTES": lambda b, n: as_pool(b, sparse(b.folder / "big.csv", n).name),
    "WORKBOOK_BYTES": lambda b, n: as_pool(b, zipped_zeros(b.folder / "big.xlsx", n).name),
    "JSON_FILE_BYTES": lambda b, n: as_pool(b, sparse(b.folder / "big.json", n).name),
    "ROWS": many_rows,
    "LINE_CHARACTERS": lambda b, n: as_pool(b, "big.jsonl", "x" * n),
    "RENDERED_CHARACTERS": long_question,
    "HEADER_LINES": lambda b, n: as_pool(b, "x.csv", "Title\n" * (n - 1) + "id,ticket,team\n1,a,b"),
    "CHOICES": lambda b, n: b.refusal(prompt={"choices": [f"c{k}" for k in range(n)]}),
    "SHOTS": lambda b, n: b.refusal(examples={"shots": n}),
    "LIST_ENTRIES": long_list,
    "SETS": lambda b, n: b.refusal(examples={"sets": n}),
    "CONDITIONS": lambda b, n: b.refusal(**sets_of(8, n)),
    "RECORDS": lambda b, n: b.refusal(**sets_of(3, "forward"), items={"count": n}),
    "SEARCHED_CELLS": lambda b, n: (
        shotorder("search", b.study(**sets_of(3, "forward"), items={"count": n}), code=2).stderr
    ),
    "EXAMPLE_IDS": lambda b, n: b.refusal(**sets_of(1_000, -(-n // 1_000))),
    "PROBES": lambda b, n: b.refusal(probes="pool", probing={"pool_rows": n}),
    "GENERATED_TOKENS": lambda b, n: b.refusal(model=HOSTED, generation={"max_tokens": n}),
    "REPEATS": lambda b, n: b.refusal(model=HOSTED, generation={"repeats": n}),
    "PATTERN_CHARACTERS": lambda b, n: extracting(b, "a" * n),
    "PATTERN_REPEATS": lambda b, n: extracting(b, f"a{{{n}}}"),
    "CRITERIA": lambda b, n: judged(b, criteria=[HELPFUL | {"name": f"c{k}"} for k in range(n)]),
    "JUDGES": lambda b, n: judged(b, panel=[f"j{k}" for k in range(n)]),
    "CONCURRENCY": lambda b, n: flag(b, "--concurrency", n),
    "WORKERS": lambda b, n: flag(b, "--workers", n),
    "VOTES": lambda b, n: shotorder("confirm", b.run(), "--vote", n, code=2).stderr,
    "COMPARED_RUNS": lambda b, n: (
        shotorder("report", *[ROOT / "examples" / "reference-run"] * n, code=2).stderr
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_limit_is_documented_and_refused_with_its_value(bench, name):
    limit = getattr(limits, name)
    stated = f"{limit >> 20:,} MiB" if name.endswith("BYTES") else f"{limit:,}"
    said = BEYOND[name](bench, limit + 1)
    assert stated.replace(",", "") in said.replace(",", "").replace(str(bench.folder), "")
    assert f"| {stated} |" in (ROOT / "docs" / "limits.md").read_text()


def test_the_time_limit_of_a_regex_is_documented():
    assert f"over {limits.PATTERN_SECONDS} seconds" in (ROOT / "docs" / "limits.md").read_text()
