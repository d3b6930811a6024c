"""Training a cased WordPiece tokenizer on passages."""

import string
from collections import Counter
from collections.abc import Iterable, Sequence

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from jaxdial.engine.sources import locate
from jaxdial.errors import InputError
from jaxdial.records import write_json
from jaxdial.tasks.facts.dumps.passages import parse_passages
from jaxdial.tasks.facts.dumps.staging import new_folder
from jaxdial.tasks.facts.dumps.streams import Lines, read_lines
from jaxdial.tasks.facts.dumps.workers import map_in_order

SAMPLE_CHARACTERS = 100_000_000
SMALLEST_SIZE = 300

_SPECIAL = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
_ASCII = string.ascii_letters + string.digits + string.punctuation


def build_tokenizer(
    passages: Sequence[str], out: str, size: int = 30_000, workers: int = 1
) -> dict[str, int]:
    """Writes a tokenizer of at most `size` pieces, in the Hub's layout. The same text gives the same one."""
    if size < SMALLEST_SIZE:
        raise InputError(f"--size {size}: should be at least {SMALLEST_SIZE}")
    paths = [locate(path) for path in passages]
    with new_folder(out, last="tokenizer.json") as folder:
        blocks = (lines for path in paths for lines in read_lines(path, workers))
        sample = _even_sample(map_in_order(_text, blocks, workers))
        if not any(map(str.strip, sample)):
            raise InputError(f"{', '.join(passages)}: holds no text")
        vocabulary = _train(sample, size)
        tokenizer = _tokenizer(vocabulary)
        tokenizer.add_special_tokens(list(_SPECIAL.values()))
        tokenizer.post_processor = processors.BertProcessing(
            ("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"])
        )
        tokenizer.save(str(folder / "tokenizer.json"))
        write_json(
            folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"} | _SPECIAL
        )
    return {"pieces": tokenizer.get_vocab_size(), "characters": sum(map(len, sample))}


def _text(lines: Lines) -> str:
    """Split at mentions as the model splits it, so that a particle after a name is learnt as a word."""
    return "\n".join(" ".join(passage.segments()) for passage in parse_passages(lines))


def _even_sample(texts: Iterable[str]) -> list[str]:
    """Every nth text, where n is the smallest power of two that keeps the sample within its limit."""
    sample: list[str] = []
    stride, size = 1, 0
    for index, text in enumerate(texts):
        if index % stride == 0:
            sample.append(text)
            size += len(text)
            if size > SAMPLE_CHARACTERS:
                sample, stride = sample[::2], 2 * stride
                size = sum(map(len, sample))
    return sample


def _train(sample: list[str], size: int) -> dict[str, int]:
    tokenizer = _tokenizer({})
    counts: Counter[str] = Counter()
    for text in sample:
        counts.update(text)

    def words(text: str) -> list[str]:
        split = tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(text))
        return [word for word, _ in split]

    # A letter takes up to two pieces, to begin a word and to go on with one. Most are left for longer ones.
    common = [char for char, _ in counts.most_common() if not char.isascii() and words(char) == [char]]
    alphabet = sorted({*_ASCII, *common[: size // 6]})
    # Left to the trainer, these would be numbered in hash order, which then breaks ties between merges.
    # Nor would it let a letter go on with a word unless it had seen it there.
    inner = [f"##{char}" for char in alphabet if len(words(f"a{char}")) == 1]
    trainer = trainers.WordPieceTrainer(
        vocab_size=size,
        special_tokens=[*_SPECIAL.values(), *inner],
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator((line for text in sample for line in text.split("\n")), trainer)
    return tokenizer.get_vocab()


def _tokenizer(vocabulary: dict[str, int]) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    # Stripping accents would take Hangul syllables apart into jamo.
    cleaning = normalizers.BertNormalizer(strip_accents=False, lowercase=False)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), cleaning])
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer
