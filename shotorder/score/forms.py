"""The marks and patterns by which replies are read."""

import re

import regex

# Extracting: how a number or a word goes on after, and starts before, the part that a regex took.
_JOINS = r"[.,/:\u2013-]|\{,\}|\\,|\}\{|[*\]]* ?(?:/|\(?(?i:out of)) ?| ?(?:or|to) ?| of "
NUMBER_GOES_ON = re.compile(
    rf"(?:(?:{_JOINS}|[eE^])?\d|[\u00b2\u00b3\u00b9\u00bc-\u00be%]|[ \u00a0\u202f]\d(?:\d\d\b|/\d)"
    r"|[kKM]\b| (?:and a half|hundred|thousand|[a-z]+illion)\b)*"
)
NUMBER_STARTS = re.compile(
    r"(?:(?<![\w-])[-\u2212\u2013][$\u20ac\u00a3]?)?"
    rf"(?:(?<![\w.])\.)?(?:\d(?:{_JOINS})?)*\Z"
)
# Latin letters only: other scripts may have no spaces between their words.
_LETTER = r"[A-Za-z\u00c0-\u024f]"
LETTER = re.compile(_LETTER)
_NOUN_FOLLOWS = (
    r" (?!(?:because|since|as|for|overall|instead|here|is|would|seems|given|fits)\b)[a-z]"
)
# A letter goes on as a list of letters, or as a sentence that opens with the word "a" or "I".
_MORE_LETTERS = r"(?:/| or | and )\(?[A-HJ-Z]\b|(?:[^\w\n]{1,4}|, (?:or|and) )[A-HJ-Z]\b(?! [a-z])"
WORD_GOES_ON = re.compile(
    rf"(?<=\b[A-Z])(?:{_MORE_LETTERS})+|(?<=\b[aAI]){_NOUN_FOLLOWS}.*|{_LETTER}*"
)
WORD_STARTS = re.compile(rf"(?i:\bnot |\bnon-)?{_LETTER}*\Z")
REACH = 60
# Blanked, to see whether a regex asks for them. The others only close what the regex opened.
JOINING, BLANK = re.compile(r"[^*\]]"), "~"
# A place that no regex can mean to cut a number at.
INSIDE_NUMBER = re.compile(r"(?<=\d)(?:\d|\.\d|,\d{3})|(?<=\d\.)\d|(?<=\d,)\d{3}")
OBJECT_START = re.compile(r"""\{\s*["'\w]""")
# After a key that stands outside any sound object: its value's start if quoted, or else a number.
STRAY_VALUE = (
    r"(?i)(?<!\w){0}(?:[\"'\u201d]\s*:\s*[\"'\u201c]?(-?\w+(?:\.\d+)?)|\**: \**(-?\d+(?:\.\d+)?))"
)
FENCE = "```"

# Decoration. Full-width forms are folded, but not all of NFKC: it turns 10 squared into 102.
SAME_MARKS = str.maketrans("\u2212\u2013\u2018\u2019\u201c\u201d\u3002", "--''\"\".")
SAME_MARKS |= {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
TEX_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|\\,|,\\!)(?=\d{3}(?!\d))")
BOLD = re.compile(r"(?<![\w*)])(\*\*|__|`)(?=\S)(.{1,200}?)(?<=\S)\1(?![\w*(])")
WRAPPERS = [(mark, mark) for mark in ("**", "*", "_", "`", '"', "'", "$$", "$")]
WRAPPERS += [("\\(", "\\)"), ("\\[", "\\]"), ("\\boxed{", "}"), ("\\text{", "}")]
WRAPPERS += [("\u00ab", "\u00bb"), ("<|begin_of_box|>", "<|end_of_box|>")]
MOST_WRAPPERS = 6
# After a digit, an exclamation mark is a factorial.
FULL_STOP = re.compile(r"(?<=[^.\s])\.$|(?<=[^\W\d]{2})!$")

# Free text.
LEAD_IN = re.compile(
    r"^(?:(?:so|thus|hence|therefore),? )?(?:the |my )?(?:final |correct )?answer(?: is:?|:) ",
    re.IGNORECASE,
)
ARTICLE = re.compile(r"^(?:the|an|a)(?! and\b) (?=[^\W\d]{3})")
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+"
# Inside brackets or a list, a comma between digits may part two numbers.
ONE_GROUPED_NUMBER = re.compile(rf"[^\d,.(\[{{]*{_GROUPED}(?:\.\d+)?[^\d,]*")
WORD_BREAK = re.compile(r"(?<=[^\W\d]), ?(?=[^\W\d])|(?<=[^\W\d]{2})-(?=[^\W\d]{2})")
ABBREVIATION = re.compile(r"(?<=[^\W\d])\.(?= \D|$)|(?<=\b[^\W\d])\.(?=[^\W\d]\b)")

# An answer with several parts. A comma before three digits is within a number.
BULLET = re.compile(r"(?:[-*\u2022]|\d{1,2}[.)]) +(.+)")
BETWEEN_PARTS = re.compile(r"(?:[;,] *)?(?:\band\b|&)|;|(?<!\d),|,(?!\d{3}\b)", re.IGNORECASE)

# Formulas.
TEX = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|infty|cdot|times|div|pm|left|begin|binom|circ|cup|cap|[lgn]eq?"
    r"|log|ln|sin|cos|tan|alpha|beta|theta|lambda|overline|mathbb)(?![A-Za-z])|\^\{"
)
BOXED = regex.compile(r"\\boxed(\{((?:[^{}]++|(?1))*+)\})")
TEX_WORDS = re.compile(r"\\(?:text|mathrm|begin|end)\w*\{[^{}]*\}|\\[A-Za-z]+")
PROSE = re.compile(r"[^\W\d]{2}[ ,]+[^\W\d]{2}")
WORDS_ALONE = re.compile(r"[^\W\d]{2}(?:[^\W\d]|[ ,.'-])+")
# As people type them, and as TeX has them.
TYPED_MATH = [
    (re.compile(r"(?<![\\A-Za-z])pi(?![A-Za-z])"), r"\\pi "),
    (re.compile(r"(?<=[\w)])\*\*(?=[\w(])"), "^"),
    (re.compile(r"\u221a(\w+|\([^()]*\))"), r"\\sqrt{\1}"),
    (re.compile(r"^(\d+) (\d+)/(\d+)$"), r"\1\\frac{\2}{\3}"),
]

# Numbers.
AMOUNT = re.compile(
    r"(?P<sign>[-+]?)(?:(?:\\?\$|[\u20ac\u00a3\u00a5]) ?(?P<late_sign>-?))?"
    rf"(?:(?P<grouped>{_GROUPED}(?:\.\d+)?)|(?P<comma>\d+,\d{{1,2}})"
    r"|(?P<plain>\d+/0*[1-9]\d*|(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d{1,2})?))"
    r"(?P<percent> ?\\?%| percent| per cent)?(?: ?[$\u20ac\u00a3])?(?P<unit>(?: [a-z]{2,}){0,3})",
    re.ASCII,
)
LONGEST_AMOUNT = 200
# After a number, these aren't units: they change it, or leave it open.
CHANGES_VALUE = re.compile(
    r"\b(?:hundred|thousand|[a-z]+illion|dozen|lakh|crore|grand|bn|mn|mil|pi|squared|cubed|cent"
    r"|factorial|over|plus|minus|and|or|to|not|no|is|point|more|less|fewer|below|negative"
    r"|mln|bln|pct|times|sqrt|root|least|most|under|two|three|four|five|six|seven|eight|nine|ten"
    r"|half|halves|third|quarter|(?:four|fif|six|seven|eigh|nin|ten)th)(?:s|th|ths)?\b"
)

# Fixed answers: a line is `label: answer. prose`, with or without the label and the prose.
NUMBER = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]{1,20})?")
LABELLED = re.compile(r"(?:[-*] )?([^\W\d][^:]{0,99}): ?(.+)")
_ANSWER = "grade|score|rating|verdict|answer|result|label|overall"
ANSWER_LABEL = re.compile(rf"(?:(?:my|final|overall|correct) )*(?:{_ANSWER})")
OUT_OF = re.compile(
    rf"({NUMBER.pattern})[*\]]* ?(?:/|\(?out of|of) ?({NUMBER.pattern})\)?", re.IGNORECASE
)
BRACKETS = "()[]!"
BREAK = re.compile(r"[.):!] | [-\u2014] ")
MOST_BREAKS = 3
HEDGE = re.compile(r"(?:or|to)\b|-?\d", re.IGNORECASE)
# "Met: no" asks about an answer, and doesn't give it. "B: no" may be an option with its text.
DENIED = re.compile(r"[^\W\d]{2}[\w ]*(?::| -) (?:no|false)", re.IGNORECASE)
LIST_NUMBER = re.compile(r"\(?\d+[.)] ")
NEXT_LIST_NUMBER = re.compile(r"[.;] \(?\d+[.)] ")

# What stands around an answer in running text, where it is given and not just talked about.
CONTEXT = 40
NAMES_IT = re.compile(
    rf"\b(?:(?:{_ANSWER})(?::| is| of| be)|(?:give|rate|grade|score|make) (?:it|this)(?: as)?"
    r"|deserves|(?:best|correct|right) (?:option|choice|one) is|I (?:choose|pick|select))"
    r"(?: an?| option)?[ \"'(*]*$",
    re.IGNORECASE,
)
SETS_IT_OFF = re.compile(
    r"(?:^|[:=,.\[\]>]|\b(?:actually|instead|rather|say|so))[ \"'(*]*$", re.IGNORECASE
)
SCALES_IT = re.compile(r" ?(?:/|out of) ?\d| stars?\b", re.IGNORECASE)
PICKS_IT = re.compile(
    r"\)? is (?:(?:correct|right)$|the (?:correct|right) (?:answer|option|choice))"
)
OPENS_WITH_SCALE = re.compile(rf"\(?out of ({NUMBER.pattern})", re.IGNORECASE)
# And where it is just talked about: step 2, or 3 points.
NUMBERS_A_THING = re.compile(
    r"(?:\b(?:step|item|point|line|paragraph|sentence|question|part|example|turn) |#)$",
    re.IGNORECASE,
)
WORD_FOLLOWS = re.compile(r" [a-z]")
COUNTS_THINGS = re.compile(f"{_NOUN_FOLLOWS}|%")

# A whole line of free text: signs that a line holds more than its answer.
MORE_THAN_AN_ANSWER = re.compile(
    r"^\{\s*\"|^<\w+>|<\|\w+\|>|.\b[Aa]nswer(?: is\b|:)|####|[a-z\d]{4}\. [A-Z]|:$"
)
# Signs that a right answer within the line has a sentence, a label, a bullet or an aside around it.
SENTENCE = re.compile(
    r"\b(?:is|are|was|were|it's)\b|[^\W\d][:!] |^[-*#>\u2022]+ (?!\d)| \([^\W\d]{3}"
)
