"""Groups of lm-eval tasks, in which each subject keeps its own examples and description."""

import pytest
import yaml
from helpers import HOSTED, TEAMS, prompts_of, read_json, read_lines, reseal, shotorder, write_lines

from shotorder.data.files import Access
from shotorder.data.task_files import open_task

TRUST = ["--allow-task-code"]
SUBJECTS = ["anatomy", "astronomy", "virology"]
BARE = {"prompt": None, "examples": None, "items": None, "data": None}
BY_SUBJECT = {
    "id": None,
    "label": None,
    "items": "test/{subject}.jsonl",
    "pool": "dev/{subject}.jsonl",
}
TEMPLATE = {
    "dataset_path": "json",
    "test_split": "test",
    "fewshot_split": "dev",
    "fewshot_config": {"sampler": "first_n"},
    "output_type": "multiple_choice",
    "doc_to_text": "{{question}}\nA. {{choices[0]}}\nB. {{choices[1]}}\nAnswer:",
    "doc_to_choice": ["A", "B", "C", "D"],
    "doc_to_target": "answer",
    "tag": "all_subjects",
}


def write_subjects(folder, subjects, items=3):
    for split, count in (("dev", 5), ("test", items)):
        (folder / split).mkdir()
        for subject in subjects:
            rows = [
                {"question": f"{split} {subject} {n}?", "choices": [*TEAMS, "no"], "answer": n % 3}
                for n in range(count)
            ]
            write_lines(folder / split / f"{subject}.jsonl", rows)


def own_group(bench, members=None, template=None, **keys):
    write_subjects(bench.folder, SUBJECTS)
    folder = bench.folder / "tasks"
    (folder / "subjects").mkdir(parents=True)
    (folder / "subjects" / "_template_yaml").write_text(yaml.safe_dump(TEMPLATE | (template or {})))
    for subject in SUBJECTS:
        files = {split: f"../../{split}/{subject}.jsonl" for split in ("dev", "test")}
        task = {"task": subject, "include": "_template_yaml", "description": f"On {subject}.\n\n"}
        task["dataset_kwargs"] = {"data_files": files}
        (folder / "subjects" / f"{subject}.yaml").write_text(yaml.safe_dump(task))
    group = {"group": "exam", "task": members or SUBJECTS, **keys}
    (folder / "exam.yaml").write_text(yaml.safe_dump(group))
    return BARE | {"task": "tasks/exam.yaml"}


@pytest.mark.slow
def test_each_subject_keeps_its_examples_and_description(bench):
    out = bench.run(trust=TRUST, **own_group(bench) | {"items": {"count": 7, "reserve": 2}})
    verification = read_json(out / "manifest.json")["verification"]
    assert (verification["records"], verification["finished_prompts"]) == (21, [])
    prompts = prompts_of(out)
    assert {item.split(":")[0] for _, item in prompts} == set(SUBJECTS)
    for (condition, item), text in prompts.items():
        subject, number = item.split(":")
        shown = {"zero": [], "A_forward": range(5), "A_reverse": range(4, -1, -1)}[condition]
        assert [line for line in text.splitlines() if line.endswith("?")] == [
            *(f"dev {subject} {n}?" for n in shown),
            f"test {subject} {number}?",
        ]
        assert text.startswith(f"On {subject}.\n\n")
    shotorder("confirm", out, *TRUST)
    shotorder("audit", "--out", out, *TRUST)

    records = read_lines(out / "records.jsonl")
    records[-1]["examples"] = next(
        x["examples"] for x in reversed(records) if x["examples"] != records[-1]["examples"]
    )
    write_lines(out / "records.jsonl", records)
    reseal(out)
    assert "examples" in shotorder("audit", "--out", out, *TRUST, code=1).stdout


def test_nested_groups_tags_and_overrides(bench):
    members = [{"group": "inner", "task": ["all_subjects"]}]
    study = own_group(bench, members, doc_to_text="Now: {{question}}")
    examples = {"sets": 2, "shots": [1, 2], "select": "random"}
    out = bench.run(trust=TRUST, **study | {"examples": examples, "items": {"count": 3}})
    assert read_json(out / "manifest.json")["verification"]["records"] == 21
    assert all("Now: test" in text for text in prompts_of(out).values())
    assert len(read_json(out / "plan.json")["study"]["task_sha256"]) == 5
    extra = {"task": "new", "include": "_template_yaml"}
    (bench.folder / "tasks/subjects/new.yaml").write_text(yaml.safe_dump(extra))
    assert "isn't pinned" in shotorder("audit", "--out", out, *TRUST, code=1).stdout


def test_mmlu_itself_from_local_files(bench):
    members = open_task("mmlu", bench.folder, Access(), None).members
    write_subjects(bench.folder, [name.removeprefix("mmlu_") for name in members], items=1)
    plan = bench.plan(**BARE | {"task": "mmlu", "data": BY_SUBJECT})
    assert len(plan["items"]) == 57 and plan["choices"] == list("ABCD")
    own = plan["conditions"][1]["item_examples"]["mmlu_world_religions:0"]
    assert own == [f"mmlu_world_religions:{n}" for n in range(5)]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, (1, [5], "first")),
        ({"sets": 2, "shots": None}, (2, [2], "first")),
        ({"sets": None, "shots": 2, "select": "random"}, (2, [2], "random")),
        ({"sets": None, "shots": 3}, (1, [3], "first")),
    ],
)
def test_the_default_design_fits_the_pool(bench, given, expected):
    write_subjects(bench.folder, ["anatomy"])
    data = BY_SUBJECT | {"items": "test/anatomy.jsonl", "pool": "dev/anatomy.jsonl"}
    plan = bench.plan(**BARE | {"task": "mmlu_anatomy", "data": data, "examples": given})
    examples = plan["study"]["examples"]
    assert (examples["sets"], examples["shots"], examples["select"]) == expected


def test_an_example_that_is_also_an_item_shrinks_the_default_and_is_named(bench):
    study = own_group(bench)
    dev, test = (bench.folder / split / "virology.jsonl" for split in ("dev", "test"))
    write_lines(dev, read_lines(test)[:1] + read_lines(dev)[1:])
    said = shotorder("run", bench.study(**study), "--plan-only", "--out", bench.new_out(), *TRUST)
    assert "virology: The pool has 4 usable" in said.output and "shots: 4" in said.output
    asked = study | {"examples": {"sets": 1, "shots": 5}}
    assert "virology: The pool has 4 usable" in bench.refusal(*TRUST, **asked)


def test_a_group_that_writes(bench, endpoint):
    template = {"output_type": "generate_until", "generation_kwargs": {"until": ["."]}}
    members = [*SUBJECTS[:2], {"task": "virology", "generation_kwargs": {"until": ["!"]}}]
    endpoint.answer = lambda _: "A. Sure!"
    out = bench.run(trust=TRUST, **own_group(bench, members, template), model=HOSTED, scoring=None)
    right = {x["item"] for x in read_lines(out / "records.jsonl") if x["answers"][0]["correct"]}
    assert right == {"anatomy:0", "astronomy:0"}


@pytest.mark.parametrize(
    ("members", "changes", "cause"),
    [
        (["anatomy", "astronomi"], {}, "astronomy"),
        (["anatomy", "exam"], {}, "contains itself"),
        (["anatomy", {"task": "virology", "target_delimiter": "\n"}], {}, "target_delimiter"),
        (["anatomy", "mmlu_virology"], {}, "differ in their data set"),
        (None, {"data": BY_SUBJECT | {"items": "items.jsonl"}}, "put {subject} in data.items"),
        (None, {"examples": {"sets": {"A": [0, 1, 2]}}}, "named examples.sets"),
        (None, {"probes": ["pool"]}, "probes need"),
    ],
)
def test_groups_that_are_refused(bench, members, changes, cause):
    assert cause in bench.refusal(*TRUST, **own_group(bench, members) | changes)


def test_a_group_that_lm_eval_averages_by_task_is_flagged(bench):
    study = own_group(bench, aggregate_metric_list=[{"metric": "acc", "weight_by_size": False}])
    said = shotorder("run", bench.study(**study), "--plan-only", "--out", bench.new_out(), *TRUST)
    assert "the two accuracies can differ" in said.output
