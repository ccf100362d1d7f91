"""Tokenising in pieces gives the tokens of the whole text, on every kind of tokenizer."""

import random

import pytest
from helpers import SMALL, SMOL, read_json, save_model, shotorder, tickets, tiny_model, write_lines
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from shotorder.prompt import pieces
from shotorder.prompt.pieces import TokenCuts

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ATOMS = [
    *[" "] * 14,
    *("\n", "\n", "\n\n", "  ", "\t", "\r\n", "\u00a0", "\u3000", "\u200b", "\x00", "▁"),
    *("the", "card", "Team", "my", "of", "a", "A", "x", "'s", "'", "1", "2024", "aaaa"),
    *(":", ".", "?", "/", ">", "<", "-", "é", "e\u0301", "\u0301", "ΑΣ", "İ", "ﬁ", "⑴", "¨", "™"),
    *("한", "\u1112", "\u1161", "语", "。", "ж", "😀", "<s>", "</s>", "[L]", "[R]", "New York"),
    *("new york", "tag", "TAG", "<|im_end|>", "<|endoftext|>", "[SEP]", "<mask>"),
]
ADDED = [
    AddedToken("[L]", lstrip=True),
    AddedToken("[R]", rstrip=True),
    AddedToken("New York", normalized=True),
    AddedToken("tag", single_word=True),
    AddedToken("  ", normalized=False),
]
SPACES = [norm.Prepend("▁"), norm.Replace(" ", "▁")]


def byte_level(*before, **options):
    return pre.Sequence([*before, pre.ByteLevel(**{"add_prefix_space": False} | options)])


def by_pattern(pattern):
    return byte_level(pre.Split(Regex(pattern), "isolated"), use_regex=False)


# Its model, normalizers and pre-tokenizer.
BUILT = {
    "gpt-2": ("bpe", [], byte_level()),
    "prefix space": ("bpe", [], byte_level(pre.Digits(True), add_prefix_space=True)),
    "llama 3": ("bpe", [norm.NFC()], by_pattern(LLAMA3)),
    "decomposed": ("bpe", [norm.NFKD(), norm.Lowercase()], by_pattern(LLAMA3)),
    "tekken": ("bpe", [], by_pattern(TEKKEN)),
    "llama 2": ("bpe", SPACES, None),
    "mistral": ("bpe", [], pre.Metaspace(prepend_scheme="first", split=False)),
    "gemma": ("bpe", SPACES[1:], pre.Split(" ", "merged_with_previous")),
    "unigram": (
        "unigram",
        [norm.NFKC(), norm.Strip(), norm.Replace(Regex(" {2,}"), " ")],
        pre.Metaspace(),
    ),
    "wordpiece": ("wordpiece", [norm.BertNormalizer()], pre.BertPreTokenizer()),
    "punctuation": ("bpe", [norm.NFD(), norm.StripAccents()], byte_level(pre.Punctuation())),
}
# What comes later in a text can change their earlier tokens, or nothing shows that it can't.
UNCUT = {
    "looks ahead": ("bpe", [], by_pattern(r"\w+ (?=.*:)|\w+|\s+")),
    "rewrites": ("bpe", [norm.Replace(Regex("a .*?:"), "b")], byte_level()),
    "unsplit bytes": ("bpe", [], byte_level(use_regex=False)),
    "unsplit unigram": ("unigram", [], pre.Metaspace(split=False)),
}
PUBLISHED = [
    *(SMOL, "openai-community/gpt2", "google-t5/t5-small"),
    *("google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"),
]


def text_of(rng, most):
    return "".join(rng.choices(ATOMS, k=rng.randrange(most)))


def built(kind, normalizers, splitter, added=()):
    """Trained on the texts that it is tested on, so that it has tokens across any cut it can."""
    options = {
        "vocab_size": 500,
        "special_tokens": ["<s>", "</s>", "<unk>"],
        "show_progress": False,
    }
    model, trainer = {
        "bpe": (models.BPE(unk_token="<unk>", fuse_unk=True), trainers.BpeTrainer(**options)),
        "unigram": (models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **options)),
        "wordpiece": (models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**options)),
    }[kind]
    tokenizer, rng = Tokenizer(model), random.Random(0)
    tokenizer.normalizer = norm.Sequence(normalizers)
    if splitter:
        tokenizer.pre_tokenizer = splitter
    texts = [text_of(rng, 30).replace("ж", "") for _ in range(400)]
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_tokens(list(added))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


def cuts_that_held(tokenizer, monkeypatch, trials=400):
    """How many contexts were cut. Every possible cut is made."""
    monkeypatch.setattr(pieces, "_PIECE", 1)

    def encode(texts):
        return tokenizer(list(texts), add_special_tokens=False)["input_ids"]

    cuts, rng, count = TokenCuts(tokenizer), random.Random(1), 0
    encoder = pieces.PieceEncoder(encode, cuts)
    for _ in range(trials):
        context, rest = text_of(rng, 40), rng.choice(["", " ", " ", "\n"]) + text_of(rng, 4)
        before, after = encode([context, context + rest])
        assert encoder.tokens(context).tolist() == before, context
        added = encoder.added(context, rest)
        expected = after[len(before) :] if after[: len(before)] == before else None
        assert (None if added is None else added.tolist()) == expected, (context, rest)
        count += cuts.ending(context, rest) != context
    return count


@pytest.mark.parametrize("added", [(), ADDED], ids=["", "added tokens"])
@pytest.mark.parametrize("name", BUILT)
def test_pieces_have_the_tokens_of_the_whole(monkeypatch, name, added):
    assert cuts_that_held(built(*BUILT[name], added), monkeypatch) > 100


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_so_they_have_with_published_tokenizers(monkeypatch, name):
    assert cuts_that_held(AutoTokenizer.from_pretrained(name), monkeypatch) > 100


@pytest.mark.parametrize("name", UNCUT)
def test_any_other_tokenizer_gets_whole_texts(monkeypatch, name):
    assert cuts_that_held(built(*UNCUT[name]), monkeypatch) == 0


def test_so_does_a_class_that_encodes_in_its_own_way(monkeypatch):
    class Shouting(PreTrainedTokenizerFast):
        def __call__(self, texts, **options):
            return super().__call__([x.upper() if ":" in x else x for x in texts], **options)

    backend = built(*BUILT["gpt-2"]).backend_tokenizer
    assert cuts_that_held(Shouting(tokenizer_object=backend), monkeypatch) == 0


def many_classes(bench, classes=40, items=30):
    names, rows = [f"team {n}" for n in range(classes)], tickets("pool")
    pool = [rows[n % len(rows)] | {"id": n, "team": name} for n, name in enumerate(names)]
    write_lines(bench.folder / "pool.jsonl", pool)
    write_lines(
        bench.folder / "items.jsonl", [x | {"team": names[0]} for x in tickets("items")[:items]]
    )
    model = tiny_model(**SMALL | {"max_position_embeddings": 8192})
    return bench.study(
        model={"id": str(save_model(bench.folder / "long", model))},
        prompt={"choices": names, "answer_end": ""},
        items={"count": items, "reserve": 0},
        examples={"sets": 1, "shots": classes},
        orders="forward",
        zero_shot=False,
        scoring={"verify": "none"},
    )


def test_work_follows_the_distinct_text(bench, monkeypatch):
    study, out, characters = many_classes(bench, items=60), bench.new_out(), []
    honest = PreTrainedTokenizerFast._encode_plus

    def counted(self, text, *more, **options):
        characters.append(len("".join(text)))
        return honest(self, text, *more, **options)

    monkeypatch.setattr(PreTrainedTokenizerFast, "_encode_plus", counted)
    shotorder("run", study, "--out", out)
    in_run, prompt = sum(characters), sum(len(x["ticket"]) + 20 for x in tickets("pool")[:40])
    assert prompt < in_run < 60 * prompt / 4
    # One batch: the examples go through the model once, however many choices follow them.
    tokens = read_json(out / "plan.json")["conditions"][0]["context_tokens"][1]
    assert 60 * 40 * tokens > 2_000_000
    assert read_json(out / "manifest.json")["tokens_computed"] < tokens + 60 * 60
