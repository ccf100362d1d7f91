"""The audit's own rubrics, grades and examples for a judge study."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import count

from shotorder.audit.examples import Draws, Sets, choose_sets, named_sets, shuffled, sides
from shotorder.audit.rows import Shown, Source, find, is_blank
from shotorder.data.resources import Resources
from shotorder.study import wording
from shotorder.study.schema import Criterion, Judge, RowId, StudyConfig


@dataclass(frozen=True)
class Graded:
    """One criterion."""

    criterion: Criterion
    answers: list[str]
    values: list[float | None]
    spellings: list[list[str]]
    text: str


@dataclass(frozen=True)
class Part:
    """What one judge is shown for one criterion."""

    sets: Sets
    shown: dict[RowId, Shown]
    labels: dict[RowId, int | None]
    gold: dict[RowId, int | None]
    rubric: str


def _graded(criterion: Criterion, study: StudyConfig, judge: Judge) -> Graded:
    scale, options = criterion.scale, criterion.options
    values: list[float | None] = [1.0, 0.0]
    names, spellings = ["MET", "UNMET"], [list(each) for each in wording.SPELLINGS[:2]]
    if scale:
        low, step = Fraction(str(scale.min)), Fraction(str(scale.step))
        places = next(n for n in count() if (low * 10**n) % 1 == (step * 10**n) % 1 == 0)
        levels = [low + step * n for n in range(round((scale.max - scale.min) / scale.step) + 1)]
        names, values = [f"{float(x):.{places}f}" for x in levels], [float(x) for x in levels]
        spellings = [[name] for name in names]
    if options:
        names, values = [x.label for x in options], [None if x.na else x.value for x in options]
        spellings = [[name] for name in names]
    is_wanted = criterion.not_applicable or (criterion.not_applicable is None and not scale)
    if is_wanted and None not in values:
        names.append(wording.NOT_APPLICABLE if options else "CANNOT_ASSESS")
        values.append(None)
        spellings.append(list(wording.SPELLINGS[2]))
    lines = [wording.CRITERION.format(name=criterion.name, requirement=criterion.requirement)]
    if options:
        order = list(range(len(names)))
        if judge.shuffle_options:
            order = shuffled(order, f"{study.examples.seed}:options:{criterion.name}")
        numbers = {position: number for number, position in enumerate(order, 1)}
        lines.append(wording.CHOOSE_OPTION)
        lines += [wording.OPTION.format(number=numbers[n], label=names[n]) for n in order]
        names = [str(numbers[n]) for n in range(len(names))]
    else:
        lines.append(wording.CHOOSE.format(answers=", ".join(names)))
    if not study.generation and any(a != b and a.startswith(b) for a in names for b in names):
        names = [f"{name}." for name in names]
    return Graded(criterion, names, values, spellings, "\n".join(lines))


class JudgeRules:
    def __init__(self, resources: Resources, items: Source, pool: Source) -> None:
        self._resources, self._study, self._pool = resources, resources.study, pool
        self.judge = resources.judge or Judge()
        self.is_one_call = self.judge.calls == "all-in-one"
        self.criteria = {x.name: _graded(x, self._study, self.judge) for x in self.judge.criteria}
        self._gold, self._labels = self._read(items), self._read(pool)
        items.gold = self._gold[self.judge.criteria[0].name]
        self.item_rows, self._pool_rows = sides(self._study, items, pool)
        if pool is items:
            named = {row for _, rows in named_sets(self._study, pool) for row in rows}
            graded = {row for own in self._gold.values() for row in own if own[row] is not None}
            usable = graded | named
            self.item_rows += [row for row in self._pool_rows if row not in usable]
        self._leaks = set(map(items.text, self.item_rows))

    def _read(self, source: Source) -> dict[str, dict[RowId, int | None]]:
        found: dict[str, dict[RowId, int | None]] = {}
        for (name, graded), field in zip(
            self.criteria.items(), self._resources.grades, strict=True
        ):
            pairs = [(text, n) for n, own in enumerate(graded.spellings) for text in own]
            found[name] = dict.fromkeys(source.rows)
            for row, record in source.rows.items():
                if not is_blank(cell := field.read(record)):
                    place = find(str(cell), [text for text, _ in pairs])
                    if place is None:
                        raise ValueError(f"the row {row!r} has an unknown grade")
                    found[name][row] = pairs[place][1]
        return found

    def part(self, judge: str, name: str) -> Part:
        together = list(self.criteria) if self.is_one_call else [name]
        labels, values = self._labels[name], self.criteria[name].values
        pairs = {
            row: {(each, self._labels[each][row]) for each in together}
            for row in self._pool_rows
            if all(self._labels[each][row] is not None for each in together)
        }
        levels = sorted({n for row in pairs if values[n := labels[row] or 0] is not None})
        draws = Draws(
            seed=":".join(
                [str(self._study.examples.seed), judge, *([name] * (not self.is_one_call))]
            ),
            classes=[f"{values[n]:g}" for n in levels],
            class_of={row: levels.index(n) for row in pairs if (n := labels[row] or 0) in levels},
            pairs=pairs,
        )
        sets = choose_sets(self._study, self._pool, list(pairs), self._leaks, lambda _: True, draws)
        shown = {row: self._shown(row, name) for _, rows in sets for row in rows}
        closing = wording.ALL_GRADES if self.is_one_call else wording.ONE_GRADE
        texts = [self.judge.guidelines or "", *(self.criteria[each].text for each in together)]
        texts += [closing] if self._study.generation else []
        return Part(sets, shown, labels, self._gold[name], "\n\n".join(x for x in texts if x))

    def _shown(self, row: RowId, name: str) -> Shown:
        prompt, question = self._study.prompt, self._pool.question(row)

        def said(of: str) -> str:
            graded, label = self.criteria[of], self._labels[of][row]
            if label is None:
                raise ValueError(f"the example {row!r} has no grade")
            reason = self._pool.rows[row].get(graded.criterion.reason or "\0")
            explained = "" if is_blank(reason) else f"{prompt.reason_separator}{reason}"
            return graded.answers[label] + explained

        if not self.is_one_call:
            return Shown(row, question, prompt.answer_separator, said(name), "")
        return Shown(row, question, "\n", "\n".join(f"{x}: {said(x)}" for x in self.criteria), "")
