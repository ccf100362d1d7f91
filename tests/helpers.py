"""Run commands, write small studies, and build tiny random-weight models."""

import csv
import json
import re
from functools import cache
from pathlib import Path

import jsonschema
import yaml
from expectations import Expectations
from typer.testing import CliRunner

from shotorder.cli import app
from shotorder.hashing import sha256_file
from shotorder.study.load import BUNDLED

ROOT = Path(__file__).parent.parent
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEAMS = ["billing", "shipping", "account"]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
VOCABULARY = 600
_RUN_FOLDER = r"^(?:Run folder:|The plan is frozen in) (.+?)(?:plan\.json;.*)?$"


def shotorder(*arguments, code=0):
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    assert code in (None, result.exit_code), result.output
    if Expectations.current and not code and arguments[0] in ("run", "search", "confirm"):
        for place in re.findall(_RUN_FOLDER, result.stdout, re.MULTILINE)[-1:]:
            Expectations.current.check(Path(place))
    return result


def tickets(part):
    with (BUNDLED / f"tickets-{part}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def saved_replies(out):
    path = Path(f"{out}-private") / "replies.jsonl"
    return read_lines(path) if path.exists() else []


def predictions(out):
    return [(r["condition"], r["item"], r["prediction"]) for r in read_lines(out / "records.jsonl")]


def read_json(path):
    return json.loads(path.read_text())


@cache
def consistency_schema():
    schema = read_json(ROOT / "docs" / "consistency.schema.json")
    return jsonschema.validators.validator_for(schema)(schema)


def merged(base, changes):
    """`changes` laid over `base`, one level deep. None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            value = {k: v for k, v in (base[key] | value).items() if v is not None}
        result[key] = value
    return {key: value for key, value in result.items() if value is not None}


class Bench:
    """A folder with the ticket data, in which a test varies one small study."""

    is_quick = False

    def __init__(self, folder, model):
        self.folder, self.model, self._runs = folder, model, 0
        write_lines(folder / "pool.jsonl", tickets("pool"))
        write_lines(folder / "items.jsonl", tickets("items")[:12])

    def base(self):
        return {
            "model": {"id": str(self.model)},
            "data": {"pool": "pool.jsonl", "items": "items.jsonl", "id": "id", "label": "team"},
            "prompt": {"template": "Ticket: {{ticket}}\nTeam:", "choices": TEAMS},
            "items": {"count": 4, "reserve": 2},
            "examples": {"sets": 2, "shots": 3},
            "scoring": {"verify": "all"},
        }

    def study(self, **changes):
        path = self.folder / "study.yaml"
        path.write_text(yaml.safe_dump(merged(self.base(), changes), sort_keys=False))
        return path

    def new_out(self):
        self._runs += 1
        return self.folder / f"run{self._runs}"

    def run(self, *flags, trust=(), **changes):
        """Run with lm-eval on every record, then audit, private folder included."""
        return self._audited("run", flags, trust, changes)

    def search(self, *flags, trust=(), **changes):
        """The same for a search."""
        return self._audited("search", flags, trust, changes)

    def _audited(self, command, flags, trust, changes):
        out = self.new_out()
        where = ["--out", out, "--private", f"{out}-private", *trust]
        shotorder(command, self.study(**changes), *where, *flags)
        if not (self.is_quick and Expectations.current and Expectations.current.knows_latest):
            shotorder("audit", *where)
        return out

    def plan(self, *flags, **changes):
        out = self.new_out()
        shotorder("run", self.study(**changes), "--out", out, "--plan-only", *flags)
        return read_json(out / "plan.json")

    def refusal(self, *flags, **changes):
        return self.refusal_of(self.study(**changes), *flags)

    def refusal_of(self, study, *flags):
        """The message of a run that must stop before it writes anything."""
        out = self.new_out()
        message = shotorder("run", study, "--out", out, *flags, code=2).stderr.partition("Error: ")[
            2
        ]
        assert not out.exists()
        assert 1 <= len(message.splitlines()) <= 2, message
        return message


HELPFUL = {"name": "helpfulness", "requirement": "It helps.", "scale": {"min": 1, "max": 5}}
POLITE = {"name": "polite", "requirement": "It is polite."}
HOSTED = {"id": "mock", "hosted": True}
# For a test that counts calls.
ONCE = {"noise_control": False}


def replies():
    with (BUNDLED / "replies.csv").open(newline="") as file:
        return [row | {"polite": row["helpfulness"] != "1"} for row in csv.DictReader(file)]


class JudgeBench(Bench):
    """The same for a judge, on the graded support replies."""

    def __init__(self, folder, model):
        super().__init__(folder, model)
        write_lines(folder / "replies.jsonl", replies())

    def base(self):
        return {
            "model": {"id": str(self.model)},
            "data": {"pool": "replies.jsonl", "items": "replies.jsonl", "id": "id"},
            "prompt": {"template": "Reply: {{reply}}\nGrade:"},
            "judge": {"criteria": [HELPFUL]},
            "items": {"count": 3},
            "examples": {"sets": 2, "shots": 3},
        }


def prompts_of(out):
    lines = read_lines(Path(f"{out}-private") / "prompts.jsonl")
    return {
        (line["condition"], line["item"]): line["contexts"][0] for line in lines if "item" in line
    }


def open_page(browser, path):
    """The page's text, once it has loaded with no request, console error or broken figure."""
    browser.get("about:blank")
    for log in ("performance", "browser"):
        browser.get_log(log)
    browser.get(path.as_uri())
    events = [json.loads(each["message"])["message"] for each in browser.get_log("performance")]
    asked = {
        each["params"]["request"]["url"]
        for each in events
        if each["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in asked if not url.startswith("data:")} == {path.as_uri()}
    assert browser.get_log("browser") == []
    widths = browser.execute_script("return [...document.images].map(x => x.naturalWidth)")
    assert widths and all(widths)
    assert browser.execute_script("return document.body.scrollWidth <= window.innerWidth")
    return browser.execute_script("return document.body.textContent")


def reseal(out):
    """What a careful forger would do, so that the file hashes alone catch nothing."""
    manifest = read_json(out / "manifest.json")
    manifest["plan_sha256"] = sha256_file(out / "plan.json")
    manifest["sha256"] = {name: sha256_file(out / name) for name in manifest["sha256"]}
    (out / "manifest.json").write_text(json.dumps(manifest))


def tiny_tokenizer(adds_bos=False, chat_template=CHAT_TEMPLATE):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [f"Ticket: {row['ticket']}\nTeam: {row['team']}" for row in tickets("items")]
    tokenizer.train_from_iterator(texts, trainer)
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 0)]
        )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=chat_template
    )


def tiny_model(kind="llama", seed=0, **settings):
    """Weights are large enough that a wrong mask or position moves a score far past tolerance."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = AutoConfig.for_model(kind, **tokens, **(settings or SMALL))
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        if parameter.dim() > 1:
            parameter.data.normal_(0, 0.2)
    return model


def save_model(folder, model=None, **tokenizer_options):
    (model or tiny_model()).save_pretrained(folder)
    tiny_tokenizer(**tokenizer_options).save_pretrained(folder)
    return folder


def finding_of(out):
    """Every sentence of a run's finding, as one text."""
    findings = read_json(out / "analysis.json")["findings"]
    return " ".join(sentence for sentences in findings.values() for sentence in sentences)
