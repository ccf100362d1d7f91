"""Fill in a study's `generation` from its lm-eval task."""

from shotorder.data.task_marking import read_marking
from shotorder.data.tasks import Task
from shotorder.errors import InputError
from shotorder.study.conflicts import conflicts
from shotorder.study.generation import Generation
from shotorder.study.load import parse_section
from shotorder.study.schema import StudyConfig


def with_generation(study: StudyConfig, task: Task) -> StudyConfig:
    """The task's settings, where the study gives none. A plan then shows what was used."""
    if not task.writes:
        return study
    given = study.reply_settings
    markings = [read_marking(each.name, each.config, given.filter) for each in task.singles]
    settings = {"repairs": 0} | {key: getattr(given, key) for key in given.model_fields_set}
    for key in {"max_tokens", "temperature"} - given.model_fields_set:
        settings[key], *others = {getattr(each, key) for each in markings}
        if others:
            raise InputError(f"The tasks of {task.name} differ in {key}; set generation.{key}")
    if len({each.filter_name for each in markings}) == 1:
        settings["filter"] = markings[0].filter_name
    filled = study.model_copy(update={"generation": parse_section(Generation, settings, task.name)})
    if conflict := next(conflicts(filled), None):
        raise InputError(f"The task {task.name} writes its answers: {conflict}")
    if study.prompt.chat and any(each.config.get("gen_prefix") for each in task.singles):
        raise InputError(
            f"The task {task.name} starts the model's reply with gen_prefix, which messages "
            "can't do. Use a local model with prompt.chat: false."
        )
    return filled
