import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoTokenizer, GPT2Tokenizer, RobertaTokenizer, XLMRobertaConfig, XLMRobertaTokenizer

from jaxdial import InputError
from jaxdial.backbones import Checkpoint, EncoderConfig, GPT2Config, Tokenizer
from jaxdial.engine.encoders import Backbone, EncoderSettings

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


@pytest.fixture(scope="module")
def folders(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizers")
    byte_ids = {token: index for index, token in enumerate(SPECIAL + sorted(ByteLevel.alphabet()))}
    RobertaTokenizer(vocab=byte_ids, merges=[]).save_pretrained(folder / "bytes")
    pieces = [*SPECIAL, "▁", "▁대통령이", "▁대통령", "▁나이", "▁나", "이", "a", "b"]
    XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces]).save_pretrained(folder / "pieces")
    return {"words": files / "encoder", "bytes": folder / "bytes", "pieces": folder / "pieces"}


@pytest.fixture(scope="module")
def tokenizers(folders):
    return {kind: Tokenizer(folder, kind) for kind, folder in folders.items()}


@pytest.mark.parametrize("kind", ["words", "bytes", "pieces"])
def test_joined_parts_equal_transformers_pair(folders, tokenizers, kind):
    parts = tokenizers[kind].ids(["a b", "b a a"])
    tokens, offsets = tokenizers[kind].join(*parts)
    expected = AutoTokenizer.from_pretrained(folders[kind])("a b", "b a a")
    assert tokens.ids.tolist() == expected["input_ids"]
    assert tokens.types.tolist() == expected.get("token_type_ids", [0] * len(tokens.ids))
    assert offsets == [expected.sequence_ids().index(part) for part in (0, 1)]


@pytest.mark.parametrize("kind", ["words", "bytes", "pieces"])
@given(
    text=st.text(
        st.sampled_from("ab  \n\t\0.서울이😀é\u0301\u200b" + unicodedata.normalize("NFD", "한")), max_size=25
    )
)
def test_token_spans_are_distinct_trimmed_slices(tokenizers, kind, text):
    (tokens,) = tokenizers[kind].tokenize([text])
    firsts, lasts = np.flatnonzero(tokens.can_start), np.flatnonzero(tokens.can_end)
    spans = [(tokens.starts[i], tokens.ends[j]) for i in firsts for j in lasts if i <= j]
    assert len(set(spans)) == len(spans)
    assert all(0 <= start < end <= len(text) and text[start:end].strip() for start, end in spans)
    if unicodedata.is_normalized("NFC", text):
        assert all(text[start:end] == text[start:end].strip() for start, end in spans)


def test_a_special_token_in_users_text_is_text(tokenizers):
    assert 3 not in tokenizers["words"].ids(["a [SEP] b"])[0]
    assert not {1, 2} & set(tokenizers["bytes"].ids(["a </s> <pad>"])[0])


def test_gpt2s_tokenizer_decodes_and_serves_a_generator_but_no_encoder(tmp_path):
    pieces = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    GPT2Tokenizer(vocab={piece: n for n, piece in enumerate(pieces)}, merges=[]).save_pretrained(tmp_path)
    settings = EncoderSettings(encoder="gpt2", dropout=0.3)
    config = GPT2Config(vocab_size=257, n_embd=2, n_layer=1, n_head=1)
    (tmp_path / "run").mkdir()
    Backbone.from_checkpoint(settings, Checkpoint("gpt2", tmp_path, config)).save(tmp_path / "run")
    backbone = Backbone.restore(settings, tmp_path / "run")
    assert (backbone.saved_config, backbone.config.resid_pdrop, backbone.config.attn_pdrop) == (
        config,
        0.3,
        0.1,
    )

    (ids,) = backbone.tokenizer.ids([text := " 서울, <|endoftext|> !"])
    assert backbone.tokenizer.end_id == 256 and backbone.tokenizer.decode([*ids, 256]) == text
    encoder = EncoderConfig(**dict(config.decoder))
    with pytest.raises(InputError, match=r"adds no \[CLS\]"):
        Backbone.from_checkpoint(settings, Checkpoint("gpt2", tmp_path, encoder))


def test_a_tokenizer_without_an_end_token_says_so(tokenizers):
    with pytest.raises(InputError, match="no end token"):
        _ = tokenizers["words"].end_id


def test_a_fused_particle_is_split_off_and_stays_so_when_saved(folders, tmp_path):
    def pieces(tokenizer):
        (tokens,) = tokenizer.tokenize([text := "대통령이 나이"])
        return [text[start:end] for start, end in zip(tokens.starts, tokens.ends, strict=True)]

    tokenizer = Tokenizer(folders["pieces"], "pieces")
    assert pieces(tokenizer) == ["대통령이", "나이"]
    tokenizer.split_particles()
    tokenizer.save(tmp_path)
    XLMRobertaConfig().save_pretrained(tmp_path)
    assert pieces(tokenizer) == pieces(Tokenizer(tmp_path, "saved")) == ["대통령", "이", "나이"]


def test_unknown_letters_and_bytes_count_as_unreadable(tokenizers):
    assert tokenizers["words"].unreadable_letter("세종은 한글을 만들었다") is None
    assert tokenizers["words"].unreadable_letter("ไทย") in "ไทย"
    assert tokenizers["bytes"].unreadable_letter("서울, 서쪽") == "서"
    assert tokenizers["bytes"].unreadable_letter("Seoul (서울) is the capital") is None
