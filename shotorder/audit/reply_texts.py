"""The audit's own removal of thinking, extraction, and comparing forms of an answer."""

import json
import re
import unicodedata
from fractions import Fraction
from typing import Any

from shotorder.study import reply_forms as forms
from shotorder.study.generation import Extract
from shotorder.study.patterns import last_match


def spoken(reply: str) -> str | None:
    """What is left without thinking; None if the reply ends while the model thinks."""
    openings, closings = zip(*forms.THINKING, strict=True)
    said, thinks = "", False
    while places := [(reply.find(x), x) for x in openings + closings if x in reply]:
        place, mark = min(places)
        if not thinks:
            # A closing mark with no opening: the prompt opened it, so nothing was said yet.
            said = said + reply[:place] if mark in openings else ""
        thinks, reply = mark in openings, reply[place + len(mark) :]
    return None if thinks else said + reply


def text_lines(text: str) -> list[str]:
    lines = filter(None, map(str.strip, text.splitlines()))
    return [x for x in lines if not (x.startswith(forms.FENCE) and x.count(forms.FENCE) == 1)]


def take(text: str, extract: Extract) -> str:
    """What `extract` takes from `text`. Empty for nothing."""
    if isinstance(extract, str):
        lines = text_lines(text) or [""]
        return lines[-1] if extract == "last-line" else lines[0]
    if extract.path is not None:
        return _json_value(text, extract.path.split("."))
    return _matched(text, str(extract.regex))


def _matched(text: str, pattern: str) -> str:
    match = last_match(pattern, text)
    if not match or not (taken := match[group := min(1, match.re.groups)]):
        return ""
    start, end = match.span(group)
    opening = ending = ""
    for is_kind, starts, goes_on in (
        (str.isdigit, forms.NUMBER_STARTS, forms.NUMBER_GOES_ON),
        (forms.LETTER.match, forms.WORD_STARTS, forms.WORD_GOES_ON),
    ):
        if is_kind(taken[0]) and (before := starts.search(text[:start][-forms.REACH :])):
            opening = before[0]
        if is_kind(taken[-1]) and (after := goes_on.match(text, end)):
            ending = after[0]

    def kept(piece: str, place: int, edge: int) -> str:
        """Nothing, if the pattern names `piece`: it matches otherwise once that is blanked."""
        if not piece or edge in match.span() or forms.INSIDE_NUMBER.match(text, edge):
            return piece
        blanks = forms.BLANK.join(forms.JOINING.split(piece))
        again = last_match(pattern, text[:place] + blanks + text[place + len(piece) :])
        return piece if again and again.span(group) == (start, end) else ""

    return f"{kept(opening, start - len(opening), start)}{taken}{kept(ending, end, end)}"


def _json_value(text: str, path: list[str]) -> str:
    found, outside = [], ""
    decoder = json.JSONDecoder(strict=False, parse_int=str, parse_float=str, object_pairs_hook=_map)
    while start := forms.OBJECT_START.search(text):
        outside, text = outside + text[: start.start()], text[start.start() :]
        try:
            value, end = decoder.raw_decode(text)
            outside += "{}"
        except (ValueError, RecursionError):
            value, end = None, _closing_brace(text)
            outside += text[:end]
        for step in path:
            if isinstance(value, list):
                value = next((x for n, x in enumerate(value) if str(n) == step), None)
            else:
                value = value.get(step) if isinstance(value, dict) else None
        if value is not None and value not in found:
            found.append(value)
        text = text[end:]
    if len(found) != 1 or not isinstance(found[0], str | bool):
        return ""
    said = found[0] if isinstance(found[0], str) else json.dumps(found[0])
    for stray in re.finditer(forms.STRAY_VALUE.format(re.escape(path[-1])), outside + text):
        if not said.startswith(stray[1] or stray[2]):
            return ""
    return said


def _map(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is given two values has a list of them."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            value = [found[key], value]
        found[key] = value
    return found


def _closing_brace(text: str) -> int:
    unclosed = 0
    for end, character in enumerate(text, 1):
        unclosed += (character == "{") - (character == "}")
        if not unclosed:
            return end
    return len(text)


def plain(text: str) -> str:
    """One line with no decoration."""
    line = " ".join(unicodedata.normalize("NFC", text).translate(forms.SAME_MARKS).split())
    line = ",".join(forms.TEX_THOUSANDS.split(forms.BOLD.sub(lambda match: match[2], line)))
    for _ in range(forms.MOST_WRAPPERS):
        line = forms.FULL_STOP.sub("", line)
        for left, right in forms.WRAPPERS:
            inside = line.removeprefix(left).removesuffix(right)
            if len(line) == len(left + inside + right) and inside.strip() and left not in inside:
                line = inside.strip()
                break
    return line


def stated(text: str) -> str:
    """`plain`, without the words that announce an answer."""
    return plain(forms.LEAD_IN.sub("", plain(text)))


def text_form(text: str) -> str:
    words = forms.ARTICLE.sub("", stated(text).casefold())
    if forms.ONE_GROUPED_NUMBER.fullmatch(words):
        words = "".join(words.split(","))
    return "".join(forms.ABBREVIATION.split(" ".join(forms.WORD_BREAK.split(words))))


def number_form(text: str) -> str | None:
    amount = stated(text).casefold()
    parts = len(amount) <= forms.LONGEST_AMOUNT and forms.AMOUNT.fullmatch(amount)
    if not parts or forms.CHANGES_VALUE.search(parts["unit"]):
        return None
    sign = parts["sign"] + (parts["late_sign"] or "")
    if len(sign) > 1:
        return None
    digits = parts["plain"] or (parts["comma"] or "").replace(",", ".")
    value = Fraction(sign + (digits or parts["grouped"].replace(",", "")))
    return str(value) + ("%" if parts["percent"] else "")


def unit_form(text: str) -> str:
    parts = forms.AMOUNT.fullmatch(stated(text).casefold())
    unit = parts["unit"] if parts else ""
    return unit[:-1] if unit.endswith("s") else unit
