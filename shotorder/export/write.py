"""Write an export, once it is seen to give the prompts that were scored."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from shotorder.atomic import write_atomically
from shotorder.data.dataset import Dataset
from shotorder.data.delimited import fold_name
from shotorder.data.files import Access
from shotorder.data.messages import as_plain, texts_of, with_texts
from shotorder.data.rows import ExampleRow
from shotorder.data.templates import compiled_template
from shotorder.errors import InputError
from shotorder.export.choice import Choice, choice_of, vote_choice
from shotorder.export.document import PROMPT, Exported, Recipe, Source
from shotorder.export.prompt import Prompt
from shotorder.export.rows import Asked
from shotorder.export.task import NoTaskError, write_task
from shotorder.plan.experiment import Case, CaseBuilder, Experiment
from shotorder.plan.retrieval import retrievable
from shotorder.plan.votes import VotePlanner
from shotorder.prompt.encoding import hosted_text, with_system_in_user
from shotorder.prompt.prompt import Messages
from shotorder.prompt.render import Renderer
from shotorder.prompt.rubric import Rubric
from shotorder.prompt.style import withheld_columns
from shotorder.run.attempt import is_run
from shotorder.run.opening import open_study
from shotorder.store.folder import CONFIRMED, PLAN, RunFolder, refuse_used
from shotorder.store.json_text import json_text
from shotorder.store.layout import OPTION_ORDER
from shotorder.store.results import planned_records
from shotorder.store.upgrade import FORMAT
from shotorder.study.request import published
from shotorder.study.schema import RUN_SETTINGS, StudyConfig
from shotorder.study.values import RowId

_PLACEHOLDER = re.compile(r"\{\{(.+?)\}\}")
_MOVES = {"swap": "swaps two columns", OPTION_ORDER: "reorders the options"}


@dataclass(frozen=True)
class Written:
    folder: Path
    # lm-eval's, if there is a task.
    command: str | None
    why_no_task: str | None
    # What would go wrong if it were used in the obvious way.
    warnings: list[str]


def export_run(
    run: RunFolder,
    name: str | None,
    calibration: str | None,
    votes: int | None,
    out: Path,
    access: Access,
) -> tuple[Choice, list[Written]]:
    """A judge with several criteria or panellists gets a folder for each."""
    run.refuse_unfinished()
    if any(map(is_run, [out.resolve(), *out.resolve().parents])):
        raise InputError("An export holds data set text, so --out must lie outside any run")
    refuse_used(out, "--out")
    if (plan := run.plan()).confirmation:
        raise InputError(f"{run.path} tests another run's choice; export from the folder above it")
    if votes is None:
        choice = choice_of(run, plan, name, calibration)
    else:
        choice = vote_choice(run, plan, name, votes, calibration)
    experiment = open_study(run.path / PLAN, access).plan()
    name = choice.prompt.condition
    builders = [
        builder for builder in experiment.builders.values() if builder.condition.candidate == name
    ]
    parts = []
    for number, builder in enumerate(builders, 1):
        part = re.sub(r"[^\w-]+", "-", builder.condition.name.rpartition("/")[0])[:80]
        folder = out / f"{number}-{part}" if builders[1:] else out
        with access.reading():
            voters = VotePlanner(builder, _rubric(experiment)).voters(votes) if votes else []
            named = {voter.condition.name: voter for voter in voters}
            extended = replace(experiment, builders=experiment.builders | named)
            by_order = [list(_scored_cases(run, extended, x)) for x in voters or [builder]]
            parts.append((folder, by_order[0], _checked(run, extended, choice, by_order, folder)))
    written = []
    for folder, cases, document in parts:
        write_atomically(folder / PROMPT, json_text(document))
        try:
            if votes:
                raise NoTaskError("lm-eval neither sorts nor votes.")
            command, why_not = write_task(folder, cases, experiment, run.manifest()), None
        except NoTaskError as error:
            command, why_not = None, str(error)
        written.append(Written(folder, command, why_not, list(_warnings(document))))
    return choice, written


def _rubric(experiment: Experiment) -> Rubric | None:
    dataset = experiment.dataset
    return Rubric(dataset, experiment.encoder.rubric_wording) if dataset.study.judge else None


def _warnings(document: dict[str, Any]) -> Iterator[str]:
    """Warn those who use `render`. A vote is used through `ask`, which sees to all of this."""
    if (document["generation"] or {}).get("request_sha256"):
        yield (
            "Some fields of generation.request could be secret, so the export has only their "
            "hash. Copy them from the study file into your own requests."
        )
    if document["vote"]:
        return
    style = document["recipe"]["style"]
    moved = [entry["spec"]["name"] for entry in style["lists"]]
    changes = [said for name, said in _MOVES.items() if name in moved]
    changes += ["has label words of its own"] if style["label_words"] else []
    if changes:
        yield (
            f"This prompt {' and '.join(changes)}, "
            "so what the model says is not the data's own answer. Score `continuations(row)` in "
            "that order, and let `predict` turn the scores or the reply into the answer."
        )
    if style.get("tools") and not style.get("is_logged"):
        yield "Send `tools(row)` with the messages of `render(row)`."
    for column in filter(None, (entry["order"].get("moved") for entry in style["lists"])):
        yield f"This prompt moves one entry, so each row needs its index in {column!r}."
    if document["normalize"] != "none":
        yield (
            f"Scores are divided by their {document['normalize']}. `predict` does that, so give "
            "it each continuation's whole log-probability."
        )


def _scored_cases(run: RunFolder, experiment: Experiment, builder: CaseBuilder) -> Iterator[Case]:
    """Yield the cases that were scored. Only a search's finalists have reserved ones too."""
    plan, name = experiment.plan, builder.condition.name

    def answered(folder: RunFolder) -> list[RowId]:
        return [x.item for _, x in planned_records(folder, folder.plan()) if x.condition == name]

    items = (answered(run) if plan.search else None) or plan.items
    yield from (builder.case(builder.draw.items[item]) for item in items)
    if plan.search and (run.path / CONFIRMED / PLAN).is_file():
        tested = RunFolder(run.path / CONFIRMED)
        if reserved := answered(tested):
            its_own = open_study(tested.path / PLAN, experiment.dataset.access).plan()
            yield from (its_own.case(name, item) for item in reserved)


def _checked(
    run: RunFolder,
    experiment: Experiment,
    choice: Choice,
    by_order: Sequence[Sequence[Case]],
    folder: Path,
) -> dict[str, Any]:
    """The document. It is refused unless, read back, it renders each case byte for byte."""
    cases = by_order[0]
    if len(set(cases[0].request.contexts)) > 1:
        raise InputError("This task's choices are contexts, so it has no one prompt to export")
    exported = _document(run, experiment, choice, cases, folder)
    if choice.votes:
        exported.recipe.voters = [of_order[0].style for of_order in by_order]
    left_out: Any = {"recipe": {"study": RUN_SETTINGS}}
    document = exported.model_dump(mode="json", exclude=left_out)
    document["recipe"] = exported.recipe.model_dump(
        mode="json", exclude=left_out["recipe"], exclude_none=True
    )
    prompt = Prompt(Exported.model_validate(document), folder, experiment.dataset.access)
    rendered = []
    for of_item in zip(*by_order, strict=True):
        orders = prompt.orders(_row(experiment, of_item[0]))
        rendered.append(prompt.rendered(orders[0]))
        if not all(map(partial(_is_same, experiment, prompt), orders, of_item)):
            raise InputError(
                f"An export wouldn't give the prompt of {of_item[0].location}, as that depends on "
                "more than the row. If examples or orders are drawn for each item, set data.id."
            )
    if choice.votes:
        return document
    return document | _with_placeholders(experiment, exported, cases, rendered)


def _is_same(experiment: Experiment, prompt: Prompt, asked: Asked, case: Case) -> bool:
    ours, tokenizer = prompt.rendered(asked), experiment.encoder.tokenizer
    if not isinstance(ours, str):
        whole = asked.prompt
        ours = (
            tokenizer.apply_chat(as_plain(ours), tools=whole.tools)
            if tokenizer
            else hosted_text(whole)
        )
    is_scored = experiment.plan.record_kind == "scored"
    if is_scored and case.request.continuations != tuple(prompt.said(asked)):
        return False
    # A chat template's closing space is scored with the answer.
    return case.request.contexts[0] in (ours, ours.rstrip(" "))


def _row(experiment: Experiment, case: Case) -> dict[str, Any]:
    """Return the item's row as the data has it, before any factor changed it."""
    drawn = experiment.builders[case.condition.name].draw
    row = (drawn.items.get(case.item.id) or drawn.reserved[case.item.id]).row
    per_item = experiment.plan.study.examples.per_item
    return {per_item.column: None, **row} if per_item else row


def _document(
    run: RunFolder, experiment: Experiment, choice: Choice, cases: Sequence[Case], folder: Path
) -> Exported:
    plan, condition = experiment.plan, cases[0].condition
    # A plan of an earlier release has the private fields themselves.
    study, grades, is_scored = (
        published(plan.study),
        plan.grades(condition),
        plan.record_kind == "scored",
    )
    said = {case.request.continuations if is_scored else case.item.choices for case in cases}
    answers = (experiment.dataset.task or study.prompt).answers
    if choice.votes and cases[0].style.moves_answers:
        said = set()
    if condition.criterion and (rubric := _rubric(experiment)):
        answers = list(rubric.criteria[condition.criterion].names)
    normalize = study.scoring.normalize
    divisors = {tuple(case.divisors(normalize)) for case in cases if normalize != "none"}
    return Exported(
        format=FORMAT,
        answers=answers,
        continuations=list(next(iter(said))) if answers and len(said) == 1 else None,
        values=grades.values if grades else None,
        normalize=normalize,
        divisors=list(divisors.pop()) if answers and said and len(divisors) == 1 else None,
        calibration="batch" if choice.offsets else "none",
        offsets=choice.offsets,
        vote=choice.votes,
        generation=None if is_scored else study.reply_settings.model_dump(exclude_none=True),
        chat_options=study.prompt.chat_options,
        source=Source(
            study=study.name,
            plan_sha256=run.manifest().plan_sha256,
            model=study.model.id,
            revision=study.model.revision,
            condition=choice.prompt.condition if choice.votes else condition.name,
            examples=condition.examples,
            chosen_by=choice.chosen_by,
            verdict=choice.verdict,
            cautions=choice.cautions,
            held_out=choice.held_out,
        ),
        recipe=_recipe(experiment, cases, folder),
    )


def _recipe(experiment: Experiment, cases: Sequence[Case], folder: Path) -> Recipe:
    dataset, study, condition = experiment.dataset, experiment.plan.study, cases[0].condition
    tokenizer, group = experiment.encoder.tokenizer, dataset.group
    builder = experiment.builders[condition.name]
    is_scored = experiment.plan.record_kind == "scored"
    recipe = Recipe(is_scored=is_scored, style=builder.style, examples={})
    recipe.id_column = dataset.id_column if condition.shuffles else None
    if tokenizer and study.prompt.chat:
        form = tokenizer.chat_form
        recipe.has_system_role = form.has_system_role
        if is_scored:
            opening = tokenizer.apply_chat([{"role": "user", "content": "?"}])
            recipe.answer_lead = form.split(opening)[1] + form.lead
            recipe.trims_answers = form.trims_answers
    recipe.constant_lists = study.prompt.constant_lists or None
    recipe.list_columns = study.list_columns or None
    if study.prompt.logged:
        recipe.omitted_fields, recipe.own_columns = study.prompt.logged.omit, dataset.own_columns
    recipe.criterion, recipe.has_labels = condition.criterion, experiment.plan.has_labels
    recipe.sorts_examples = "order" in (condition.sorts or {}) or None
    carried = [fold_name(study.examples.per_item.column)] if study.examples.per_item else []
    recipe.study, recipe.withheld = published(study), [*withheld_columns(dataset), *carried]
    if study.task or study.examples.differ_by_item:
        recipe.study_folder = RunFolder(folder).way_to(dataset.base)
    else:
        recipe.study = _needing_no_files(recipe.study, dataset)

    def kept(examples: Iterable[ExampleRow]) -> list[ExampleRow]:
        """Of an example's row, only what `prompt.reply` shows is needed."""
        return [
            replace(x, row={name: x.row.get(name) for name in dataset.reply_fields})
            for x in examples
        ]

    if not (study.examples.differ_by_item and condition.shots):
        for item in experiment.plan.items if group else experiment.plan.items[:1]:
            task = group.member(builder.draw.items[item].row).name if group else ""
            recipe.examples[task] = kept(builder.renderer(item).examples)
        return recipe
    recipe.order = str(condition.levels["order"]), condition.shots
    if study.examples.are_retrieved:
        part, renderer = builder.draw.labelling, Renderer(builder.style, task=builder.task)
        usable = retrievable(part, study.examples)
        recipe.pool_texts = [part.pool.question(index) for index in usable]
        recipe.examples[""] = kept(renderer.render_example(part.example(n)) for n in usable)
    return recipe


def _needing_no_files(study: StudyConfig, dataset: Dataset) -> StudyConfig:
    """Write out the template and the criteria that the study takes from its data."""
    prompt = study.prompt.model_copy(update={"template": dataset.template.source})
    judge = dataset.judge and dataset.judge.model_copy(update={"autorubric": False})
    return study.model_copy(update={"prompt": prompt, "judge": judge})


def _with_placeholders(
    experiment: Experiment,
    exported: Exported,
    cases: Sequence[Case],
    rendered: Sequence[str | Messages],
) -> dict[str, Any]:
    """`text` or `messages`, and `item`, as far as filling them in gives every case."""
    builder = experiment.builders[cases[0].condition.name]
    if builder.style.is_logged:
        return {}
    renderer, rows = (
        builder.renderer(experiment.plan.items[0]),
        [_row(experiment, case) for case in cases],
    )
    questions = [
        renderer.render_item(row, case.item.id).text for row, case in zip(rows, cases, strict=True)
    ]
    columns = {name: f"{{{{{name}}}}}" for name in experiment.dataset.message_fields}
    try:
        placed = renderer.assemble(
            replace(renderer.render_item(rows[0]), text="{{item}}", row=columns)
        )
    except InputError:
        return {}
    key, form = ("messages", placed.messages) if placed.messages else ("text", placed.text)
    if placed.messages and not exported.recipe.has_system_role:
        form = with_system_in_user(placed.messages)
    filled = [_filled(form, row | {"item": x}) for row, x in zip(rows, questions, strict=True)]
    if filled != rendered:
        return {}
    source = builder.style.template
    is_plain = source and not builder.style.marks and not builder.task
    if not is_plain or list(map(compiled_template(source or "").render, rows)) != questions:
        source = None
    return {key: form, "item": source}


def _filled(form: str | Messages, values: dict[str, Any]) -> str | Messages:
    def fill(text: str) -> str:
        return _PLACEHOLDER.sub(
            lambda placeholder: str(values.get(placeholder[1], placeholder[0])), text
        )

    if isinstance(form, str):
        return fill(form)
    return [with_texts(message, map(fill, texts_of(message))) for message in form]
