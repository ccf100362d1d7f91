"""Compare answers as text or as numbers. Only what can't carry meaning is removed."""

import unicodedata
from fractions import Fraction

from shotorder.study import reply_forms as forms


def undecorated(text: str) -> str:
    """On one line, without Markdown, quotation marks or TeX around it, or a closing full stop."""
    text = unicodedata.normalize("NFC", text).translate(forms.SAME_MARKS)
    text = forms.TEX_THOUSANDS.sub(",", forms.BOLD.sub(r"\2", " ".join(text.split())))
    for _ in range(forms.MOST_WRAPPERS):
        text = _unwrapped(forms.FULL_STOP.sub("", text))
    return text


def _unwrapped(text: str) -> str:
    for opening, closing in forms.WRAPPERS:
        inside = text[len(opening) : -len(closing)]
        if text == opening + inside + closing and inside.strip() and opening not in inside:
            return inside.strip()
    return text


def without_lead_in(text: str) -> str:
    """Undecorated, and without an opening "The answer is"."""
    return undecorated(forms.LEAD_IN.sub("", undecorated(text)))


def as_text(text: str) -> str:
    """Without case, decoration, a leading article, or the commas and full stops among words."""
    text = forms.ARTICLE.sub("", without_lead_in(text).casefold())
    if forms.ONE_GROUPED_NUMBER.fullmatch(text):
        text = text.replace(",", "")
    return forms.ABBREVIATION.sub("", forms.WORD_BREAK.sub(" ", text))


def as_number(text: str) -> str | None:
    """One spelling of the value, if `text` is a number with at most a currency and a unit.

    A percentage keeps its sign, since 50% is neither 50 nor, to every reader, 0.5.
    """
    text = without_lead_in(text).casefold()
    found = forms.AMOUNT.fullmatch(text) if len(text) <= forms.LONGEST_AMOUNT else None
    if (
        not found
        or forms.CHANGES_VALUE.search(found["unit"])
        or (found["sign"] and found["late_sign"])
    ):
        return None
    if found["grouped"]:
        value = Fraction(found["grouped"].replace(",", ""))
    else:
        value = Fraction(found["plain"] or found["comma"].replace(",", "."))
    if "-" in (found["sign"], found["late_sign"]):
        value = -value
    return f"{value}%" if found["percent"] else str(value)


def unit_of(amount: str) -> str:
    """The words after the number, with no plural s. Empty if there are none."""
    found = forms.AMOUNT.fullmatch(without_lead_in(amount).casefold())
    return found["unit"].removesuffix("s") if found else ""
