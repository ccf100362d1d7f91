"""How an lm-eval generation task has its replies written, filtered and compared."""

from dataclasses import dataclass
from typing import Any

from shotorder.data.task_files import Config
from shotorder.data.tasks import Task
from shotorder.errors import InputError, first_line, suggest
from shotorder.study.conflicts import conflicts
from shotorder.study.generation import Generation
from shotorder.study.load import parse_section
from shotorder.study.schema import StudyConfig
from shotorder.study.values import as_list

# lm-eval's default, and its names for the limit in the order in which they count.
_MAX_TOKENS = 256
_LIMITS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
# These change nothing at temperature 0.
_SAMPLING = {"top_p", "top_k", "min_p"}
_METRIC_KEYS = {"metric", "aggregation", "higher_is_better", "hf_evaluate"}
_VOTES = ("majority_vote", "take_first_k")
_NO_FILTER: list[Config] = [{"name": "none", "filter": [{"function": "take_first"}]}]


@dataclass(frozen=True)
class ExactMatch:
    """The options of lm-eval's `exact_match`."""

    regexes_to_ignore: list[str] | None = None
    ignore_case: bool = False
    ignore_punctuation: bool = False
    ignore_numbers: bool = False


@dataclass(frozen=True)
class Marking:
    """The run and the audit each apply this to a reply."""

    filter_name: str
    # lm-eval's own filter objects, and what they give when they find nothing.
    filters: list[Any]
    fallbacks: list[Any]
    metric: ExactMatch
    until: list[str]
    max_tokens: int
    temperature: float


def read_marking(name: str, config: Config, filter_name: str | None) -> Marking:
    """Read how a task marks replies, by default with its first filter, or refuse it."""
    try:
        metric = _metric(config)
        chosen, filters = _filters(config, filter_name)
        settings = config.get("generation_kwargs") or {}
        until = as_list(settings.get("until", config.get("fewshot_delimiter", "\n\n")))
        limit = next((settings[key] for key in _LIMITS if key in settings), _MAX_TOKENS)
        fallbacks = [step.fallback for step in filters if hasattr(step, "fallback")]
        stops = [stop for stop in until if stop]
        return Marking(
            chosen, filters, fallbacks, metric, stops, int(limit), _temperature(settings)
        )
    except InputError as error:
        raise InputError(f"The task {name} {error}") from None
    except Exception as error:  # A filter can be the task's own code.
        raise InputError(
            f"The task {name} has unusable filters or settings: {first_line(error)}"
        ) from None


def _metric(config: Config) -> ExactMatch:
    listed = config.get("metric_list") or [{"metric": "exact_match"}]
    exact = next((metric for metric in listed if metric["metric"] == "exact_match"), None)
    if exact is None:
        names = ", ".join(getattr(x["metric"], "__name__", x["metric"]) for x in listed)
        raise InputError(f"is scored by {names}; only exact_match marks a reply right or wrong.")
    if exact.get("aggregation", "mean") != "mean":
        raise InputError("doesn't report the mean of exact_match, so accuracy isn't its result.")
    return ExactMatch(**{key: value for key, value in exact.items() if key not in _METRIC_KEYS})


def _filters(config: Config, wanted: str | None) -> tuple[str, list[Any]]:
    from lm_eval.filters import get_filter

    by_name = {str(x["name"]): x["filter"] for x in config.get("filter_list") or _NO_FILTER}
    name = wanted or next(iter(by_name))
    if name not in by_name:
        raise InputError(f"has no filter {name!r} for generation.filter. {suggest(name, by_name)}")
    functions = [step["function"] for step in by_name[name]]
    sees_repeats = config.get("repeats", 1) > 1 and (
        "take_first" not in functions or "custom" in functions or any(map(callable, functions))
    )
    if sees_repeats or any(function in _VOTES for function in functions):
        raise InputError(
            f"takes a vote among several replies in its filter {name!r}, and a study marks each "
            "reply alone. Name another in generation.filter, if it has one."
        )
    options = [{k: v for k, v in step.items() if k != "function"} for step in by_name[name]]
    return name, [
        get_filter(function)(**arguments)
        for function, arguments in zip(functions, options, strict=True)
    ]


def _temperature(settings: Config) -> float:
    samples = settings.get("do_sample")
    temperature = 0.0 if samples is False else float(settings.get("temperature", bool(samples)))
    known = {"until", "do_sample", "temperature", *_LIMITS, *(() if temperature else _SAMPLING)}
    if unknown := sorted(settings.keys() - known):
        raise InputError(f"writes its replies with {', '.join(unknown)}, which a study can't set.")
    return temperature


def with_generation(study: StudyConfig, task: Task) -> StudyConfig:
    """The task's settings, where the study gives none. A plan then shows what was used."""
    if not task.writes:
        return study
    given = study.reply_settings
    markings = [read_marking(single.name, single.config, given.filter) for single in task.singles]
    settings = {"repairs": 0} | {key: getattr(given, key) for key in given.model_fields_set}
    for key in {"max_tokens", "temperature"} - given.model_fields_set:
        settings[key], *others = {getattr(marking, key) for marking in markings}
        if others:
            raise InputError(f"The tasks of {task.name} differ in {key}; set generation.{key}")
    if len({marking.filter_name for marking in markings}) == 1:
        settings["filter"] = markings[0].filter_name
    filled = study.model_copy(update={"generation": parse_section(Generation, settings, task.name)})
    if conflict := next(conflicts(filled), None):
        raise InputError(f"The task {task.name} writes its answers: {conflict}")
    if study.prompt.chat and any(single.config.get("gen_prefix") for single in task.singles):
        raise InputError(
            f"The task {task.name} starts the model's reply with gen_prefix, which messages "
            "can't do. Use a local model with prompt.chat: false."
        )
    return filled
