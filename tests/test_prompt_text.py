"""A report shows the words that were sent, and no setting that had no part in them."""

import html
import re

import pytest
from helpers import HOSTED

SYSTEM = "Route <b>it</b> & reply in JSON."
REPLY = '{"team": "{{answer}}"}'


def shown(out):
    section = (out / "report.html").read_text().partition("<summary>The prompt</summary>")[2]
    parts = re.findall(r"<dt>([^<]*)</dt><dd[^>]*>([^<]*)</dd>", section.partition("</dl>")[0])
    return {html.unescape(name): html.unescape(text) for name, text in parts}


@pytest.mark.parametrize("as_turns", [True, False])
def test_own_messages_and_reply(bench, as_turns):
    examples = "examples" if as_turns else {"role": "user", "content": "{{examples}}"}
    last = {"role": "user", "content": "Now: {{item}}"}
    messages = [{"role": "system", "content": SYSTEM}, examples, last]
    parts = shown(bench.run(prompt={"messages": messages, "reply": REPLY}))
    assert parts["Message 1, system"] == SYSTEM and parts["Message 3, user"] == "Now: {{item}}"
    assert parts["An example's reply"] == REPLY
    assert ("Message 2" in parts) == as_turns != ("Between examples" in parts)
    assert "Chat, with examples at" not in parts


def test_a_criterion_with_no_requirement(judge, endpoint):
    out = judge.run(
        model=HOSTED,
        prompt={"messages": ["examples", {"role": "user", "content": "Grade: {{item}}"}]},
        judge={"criteria": [{"name": "helpfulness", "scale": {"min": 1, "max": 5}}]},
    )
    assert shown(out)["Message 2, user"] == "Grade: {{item}}"
    assert shown(out)["Criterion helpfulness"] == "Grades: 1 to 5, in steps of 1"
