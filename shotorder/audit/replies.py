"""The audit's own reading and marking of saved replies."""

from shotorder.audit import reply_texts as texts
from shotorder.audit.fixed_answers import FixedAnswers
from shotorder.audit.judges import GradedCriterion
from shotorder.audit.log import digest
from shotorder.audit.rebuilt import Asked
from shotorder.audit.task_replies import task_answer, task_form
from shotorder.store.formats import Answer
from shotorder.study import reply_forms as forms
from shotorder.study.generation import Finder, Generation
from shotorder.study.schema import StudyConfig

# After one of these failures, a prompt is asked again.
_REPAIRED = ("empty", "cut-off", "unparseable")


class ReplyReader:
    """Turns the replies to one prompt into an answer, and marks it."""

    def __init__(
        self, study: StudyConfig, criteria: dict[str, GradedCriterion], *, is_free_text: bool
    ) -> None:
        self._study, self._criteria, self._is_free_text = study, criteria, is_free_text
        self._settings = study.generation or Generation()
        self._is_one_call = study.judge is not None and study.judge.calls == "all-in-one"
        self._fixed: dict[object, FixedAnswers] = {}

    def read(self, replies: list[tuple[str | None, str]], asked: Asked) -> Answer:
        """The unmarked answer, from each attempt's failure and text. It hashes those it used."""
        found, hashes = Answer(), []
        for failure, reply in replies[: self._settings.attempts]:
            hashes.append(digest(f"{failure or ''}\n{reply}"))
            found = Answer(failure=failure) if failure else self._read_one(reply, asked)
            found.reply_sha256 = hashes
            if found.failure not in _REPAIRED:
                return found
        if len(replies) < self._settings.attempts:
            found.failure = "skipped"
        return found

    def mark(self, found: Answer, asked: Asked) -> Answer:
        """The whole answer that follows from the failure, choice or answer hash in `found`."""
        whole = Answer(reply_sha256=found.reply_sha256[: self._settings.attempts])
        position = found.prediction
        if found.failure:
            whole.failure = found.failure
        elif self._is_free_text and found.answer_sha256:
            whole.answer_sha256 = found.answer_sha256
            whole.correct = found.answer_sha256 in map(digest, self._accepted(asked)[0])
        elif self._is_free_text or position not in range(len(asked.choices)):
            whole.failure = "unparseable"
        else:
            whole.prediction = position
            whole.correct = None if asked.gold is None else asked.gold == position
            if asked.values:
                whole.score = asked.values[position or 0]
            else:
                whole.answer_sha256 = digest(asked.meanings[position or 0])
        return whole

    def _read_one(self, reply: str, asked: Asked) -> Answer:
        if asked.marking:
            return task_answer(reply, False, asked.marking, asked)
        text = texts.spoken(reply)
        if text is None or not text.strip():
            return Answer(failure="cut-off" if text is None else "empty")
        if self._is_free_text:
            answer = self._free_text(text, asked)
            return Answer(answer_sha256=digest(answer)) if answer else Answer(failure="unparseable")
        if asked.criterion:
            names = self._criteria if self._is_one_call else [asked.criterion]
            grades = {name: self._grade(text, self._criteria[name], asked) for name in names}
            position = None if None in grades.values() else grades[asked.criterion]
        else:
            position = self._choice(text, asked)
        return Answer(prediction=position, failure="unparseable" if position is None else None)

    def _answers(
        self, names: dict[str, int], asked: Asked, name: str | None, top: float | None
    ) -> FixedAnswers:
        ending = asked.question.rstrip().split("\n")[-1]
        labels = [ending[:-1] if ending[-1:] == ":" else "", *filter(None, [name])]
        key = *names.items(), *labels, top
        if key not in self._fixed:
            # Rows with choices of their own would otherwise each leave one behind.
            if len(self._fixed) > len(self._criteria) + 100:
                self._fixed.clear()
            self._fixed[key] = FixedAnswers(names, labels, top)
        return self._fixed[key]

    def _grade(self, text: str, graded: GradedCriterion, asked: Asked) -> int | None:
        criterion = graded.criterion
        top = criterion.scale.max if criterion.scale else None
        names = asked.names if criterion.name == asked.criterion else graded.said
        answers = self._answers(names, asked, criterion.name, top)
        if extract := criterion.extract or self._settings.extract:
            return answers.extracted(texts.take(text, extract), text)
        if self._is_one_call:
            name, own = texts.plain(criterion.name).casefold(), []
            for line in texts.text_lines(text):
                line = texts.plain(line.lstrip("#-")).removeprefix("* ")
                if line.casefold().startswith(f"{name}:"):
                    own.append(":".join(line.split(":")[name.count(":") + 1 :]))
            text = own[0] if len(own) == 1 else ""
        return answers.opening(text)

    def _choice(self, text: str, asked: Asked) -> int | None:
        names = {choice: position for position, choice in enumerate(asked.choices)}
        names[asked.choices[asked.gold or 0]] = asked.gold or 0
        answers = self._answers(names | asked.names, asked, None, None)
        if self._settings.extract:
            return answers.extracted(texts.take(text, self._settings.extract), text)
        return answers.opening(self._without_reason(text))

    def _accepted(self, asked: Asked) -> tuple[list[str], bool]:
        """The forms of the right answers, and whether they are numbers."""
        if asked.marking:
            return [task_form(each, asked.marking) for each in asked.choices], False
        if self._settings.match == "number":
            numbers = [form for form in map(texts.number_form, asked.choices) if form]
            if numbers:
                return numbers, True
        return [texts.text_form(each) for each in asked.choices], False

    def _free_text(self, text: str, asked: Asked) -> str | None:
        extract = self._settings.extract
        lines = texts.text_lines(
            texts.take(text, extract) if extract else self._without_reason(text)
        )
        accepted, are_numbers = self._accepted(asked)
        if len(lines) != 1:
            return None
        line, ending = lines[0], asked.question.rstrip().split("\n")[-1].casefold()
        head, *rest = texts.plain(line).split(": ", 1)
        is_label = texts.text_form(line) in map(texts.text_form, asked.choices)
        if rest and f"{head.casefold()}:" == ending and not is_label:
            line = rest[0]
        if are_numbers:
            number = texts.number_form(line) or ""
            units = [texts.unit_form(each) for each in asked.choices if texts.number_form(each)]
            if all(units) and texts.unit_form(line) not in ("", *units):
                return None
            return number if ("%" in number) in {"%" in each for each in accepted} else None
        answer = texts.text_form(line)
        holds_one = any(f" {each} " in f" {answer} " for each in accepted)
        is_sentence = holds_one and forms.SENTENCE.search(answer)
        says_more = is_sentence or forms.MORE_THAN_AN_ANSWER.search(texts.stated(line))
        is_found = isinstance(extract, Finder)
        is_readable = any(each.isalnum() for each in answer) and (is_found or not says_more)
        return answer if is_readable or answer in accepted else None

    def _without_reason(self, text: str) -> str:
        separator = self._study.prompt.reason_separator
        is_used = separator.strip() or (separator and self._study.examples.reason)
        return text.strip().split(separator)[0] if is_used else text
