import copy
import json
import random
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdial
from jaxdial import InputError
from jaxdial.engine.sources import locate, open_source
from jaxdial.tasks.tracking import Tracking
from jaxdial.tasks.tracking.data import MAX_TOKENS, Act, parse_history
from jaxdial.tasks.tracking.domain import read_domain
from jaxdial.tasks.tracking.generating import generate_part
from jaxdial.tasks.tracking.phrasings import draw, fault, slots_in
from jaxdial.tasks.tracking.sgd import read_corpus
from jaxdial.tasks.tracking.simulator.phrasebook import Phrasebook
from jaxdial.text.korean import agree
from tests.toy import real_data

SCHEMA = [
    {
        "service_name": name,
        "slots": [{"name": f"{name}-place", "is_categorical": False}],
        "intents": [
            {"name": f"find_{name}", "required_slots": [], "optional_slots": {f"{name}-place": "dontcare"}}
        ],
    }
    for name in ("hotel", "taxi")
]


def frame(service, intent="NONE", slots=(), **values):
    state = {"active_intent": intent, "slot_values": {f"{service}-{x}": y for x, y in values.items()}}
    return {"service": service, "actions": [], "slots": list(slots), "state": state}


def user(text, *frames):
    return {"speaker": "USER", "utterance": text, "frames": list(frames)}


SPAN = {"slot": "hotel-place", "start": 11, "exclusive_end": 15, "value": "Soho"}
COPIED = {"slot": "taxi-place", "copy_from": "hotel-place", "value": ["soho"]}
SYSTEM = {"speaker": "SYSTEM", "utterance": "Sure.", "frames": []}
MULTIWOZ = {
    "dialogue_id": "A1.json",
    "turns": [
        user("A hotel in Soho", frame("hotel", "find_hotel", [SPAN], place=["soho"]), frame("taxi")),
        SYSTEM,
        user(
            "A taxi there",
            frame("hotel", place=["soho"]),
            frame("taxi", "find_taxi", [COPIED], place=["soho"]),
        ),
        SYSTEM,
        user("Thanks", frame("hotel", place=["soho"]), frame("taxi", place=["soho"])),
    ],
}


def write(folder, dialogue=MULTIWOZ, schema=SCHEMA):
    (folder / "train").mkdir()
    (folder / "schema.json").write_text(json.dumps(schema))
    (folder / "train/dialogues_001.json").write_text(json.dumps([dialogue]))
    return str(folder / "train")


def test_multiwoz_keeps_the_frames_in_use_and_implies_their_acts(tmp_path):
    folder = write(tmp_path)
    (dialogue,) = read_corpus(folder)
    turns = [turn for turn in dialogue.turns if turn.role == "user"]
    assert [[x.service for x in turn.frames] for turn in turns] == [["hotel"], ["taxi"], ["taxi"]]
    assert turns[1].acts == (
        Act("INFORM_INTENT", "intent", ("find_taxi",)),
        Act("INFORM", "taxi-place", ("soho",)),
    )
    assert read_corpus(f"{folder}/dialogues_001.json")[0].turns == dialogue.turns


def test_the_checksum_covers_the_schema_and_the_dialogues(tmp_path):
    folder = write(tmp_path)
    checksums = {open_source(Tracking, folder, "train").sha256}
    for name in ("schema.json", "train/dialogues_001.json"):
        (tmp_path / name).write_text((tmp_path / name).read_text() + " ")
        checksums.add(open_source(Tracking, folder, "train").sha256)
    assert len(checksums) == 3


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (
            [0, 0, "slots", 0, "name"],
            3,
            r"schema.json: services\[0\].slots\[0\].name should be a valid string",
        ),
        (
            [0, 1, "intents", 0, "required_slots"],
            ["taxi-plaec"],
            r"services\[1\] .*find_taxi.*mean taxi-place",
        ),
        ([0, 1, "service_name"], "hotel", "schema.json: has the service 'hotel' twice"),
        ([1, "turns", 2, "frames", 1, "service"], "taxy", "001.json, dialogue 0, turn 2: 'taxy' .*mean taxi"),
        (
            [1, "turns", 0, "frames", 0, "state", "active_intent"],
            "x",
            "turn 0: 'x' is not an intent of hotel",
        ),
        ([1, "turns", 0, "frames", 0, "state", "slot_values"], {"x": ["y"]}, "'x' is not a slot of hotel"),
        (
            [1, "turns", 0, "frames", 0, "slots", 0, "exclusive_end"],
            99,
            "turn 0: the span of hotel-place is not",
        ),
        ([1, "turns", 0, "frames", 0, "state"], None, "turn 0: the user's frame for hotel has no state"),
        ([1, "turns", 1, "speaker"], "BOT", r"dialogue 0: turns\[1\].speaker should be 'USER' or 'SYSTEM'"),
    ],
)
def test_a_mistake_in_a_corpus_is_placed(tmp_path, path, value, message):
    place = both = json.loads(json.dumps([SCHEMA, MULTIWOZ]))
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    with pytest.raises(InputError, match=message):
        read_corpus(write(tmp_path, both[1], both[0]))


def test_a_folder_without_dialogues_or_schema_is_named(tmp_path):
    folder = write(tmp_path)
    with pytest.raises(InputError, match="has no dialogues_"):
        read_corpus(str(tmp_path))
    (tmp_path / "schema.json").unlink()
    with pytest.raises(InputError, match=r"no schema\.json"):
        read_corpus(folder)


def test_decomposed_text_keeps_its_spans(tmp_path):
    dialogue, text = copy.deepcopy(MULTIWOZ), unicodedata.normalize("NFD", "내일 강남 호텔")
    span = SPAN | {"start": 6, "exclusive_end": 12}
    dialogue["turns"][0] = user(text, frame("hotel", "find_hotel", [span], place=[text[6:12]]))
    turn = read_corpus(write(tmp_path, dialogue))[0].turns[0]
    ((_, start, end),) = turn.frames[0].spans
    assert turn.text[start:end] == turn.frames[0].state["hotel-place"][0] == "강남"


@pytest.mark.parametrize(
    ("history", "message"),
    [
        ([], "history is empty"),
        ([{"role": "agent", "text": "Hello"}], "has no turn of the user"),
        ([{"role": "bot", "text": "Hello"}], r"history\[0\].role should be 'user' or 'agent'"),
        ([{"role": "user", "text": "a " * (MAX_TOKENS + 1)}], "8,192 tokens"),
        ([{"role": "user", "text": "a"}] * 257, "at most 256"),
    ],
)
def test_a_bad_history_is_named(history, message):
    with pytest.raises(InputError, match=message):
        parse_history({"history": history}, "line 1")


def test_sgd_is_read_whole():
    dialogues = read_corpus(str(real_data("sgd-seen/dev")))
    assert len(dialogues) == 693
    assert max(len(turn.frames) for dialogue in dialogues for turn in dialogue.turns) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "{size} {drink}, please",
            "{size} {drnik}",
            r"intents.Order.say\[2\], .*'drnik' is not a slot; .*mean drink",
        ),
        (
            '["drink", "size"]',
            '["drink", "sise"]',
            "intents.Order.required: 'sise' is not a slot; did you mean size",
        ),
        ('["BookTable"]', '["Book"]', "intents.Order.then: 'Book' is not an intent"),
        ("I want a {drink}", "I want a {drink", r"say\[6\], .* has a \{ or a \} without its partner"),
        ("I want a {drink}", "I (want|like a {drink}", r"say\[6\], .* has a \| outside a choice"),
        ("I want a {drink}", "I want (a {drink}|one)", "has a slot inside a choice"),
        ("I want a {drink}", "{drink} or {drink}", "names drink twice"),
        ("One {drink}", "At {time}", r"intents.Order.confirm\[0\], .*'time' is not a required slot"),
        (
            'required = ["time"]',
            'requierd = ["time"]',
            "BookTable.requierd is not a known key; .*mean required",
        ),
        ("choices = {", "values = ['a', 'b']\nchoices = {", "slots.size needs either values or choices"),
        ('"noon", ', '"dontcare", ', r"slots.time.values\[0\] is empty or reserved"),
        ('"noon", ', '" ", ', r"slots.time.values\[0\] is empty"),
        ('"en"', '"fr"', "language should be 'en' or 'ko'"),
        (
            "dialogues = 800",
            "dialogues = 800\nuser.answer = 'yes'",
            r"user.answer\[0\], 'yes': lacks \{value\}",
        ),
        ("dialogues = 800", "dialogues = ", "invalid TOML.*line 3"),
    ],
)
def test_a_mistake_in_a_domain_file_is_placed(cafe, tmp_path, old, new, message):
    text = (cafe / "cafe.toml").read_text()
    assert old in text
    (tmp_path / "mine.toml").write_text(text.replace(old, new))
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        read_domain(str(tmp_path / "mine.toml"))


@given(st.text("ab {}()|", max_size=12), st.integers(0, 9))
def test_a_phrasing_is_refused_or_gives_its_slots(phrasing, seed):
    if not fault(phrasing, ["a", "b"], "a slot"):
        template = draw(phrasing, random.Random(seed))
        assert template[1::2] == slots_in(phrasing)
        assert not {"{", "}", "|"} & set("".join(template))


@pytest.mark.parametrize("name", ["smart_home", "smart_home_en"])
def test_shipped_domains_hold_out_phrasings_and_values(name):
    path = locate(f"domains/{name}.toml")
    train, dev = generate_part(path, "train"), generate_part(path, "dev")
    assert (len(train) + len(dev), len(train[0].schema.services[0].slots)) == (2400, 22)

    def values(dialogues):
        spans = [(turn, *span) for x in dialogues for turn in x.turns for span in turn.frames[0].spans]
        for turn, slot, start, end in spans:
            assert any(act.slot == slot and act.values == (turn.text[start:end],) for act in turn.acts)
            if name == "smart_home":
                assert agree(turn.text[start:end], turn.text[end:]) == turn.text[end:]
        return {(slot, turn.text[start:end]) for turn, slot, start, end in spans}

    def wordings(dialogues):
        return {entry.template for entry in Phrasebook.learn(dialogues, "user").entries}

    assert values(train).isdisjoint(values(dev))
    # A lead-in or a choice of words can make two phrasings meet.
    assert len(wordings(train) & wordings(dev)) < 0.02 * len(wordings(dev))


def test_nothing_need_be_held_out(cafe, tmp_path):
    (tmp_path / "all.toml").write_text("held_out = 0\n" + (cafe / "cafe.toml").read_text())
    train = generate_part(str(tmp_path / "all.toml"), "train")
    drinks = {x.turn.frames[0].state.get("drink") for dialogue in train for x in dialogue.exchanges()} - {
        None
    }
    assert (len(train), len(drinks), len(generate_part(str(tmp_path / "all.toml"), "dev"))) == (800, 10, 160)


def test_a_generated_corpus_reads_back_as_it_was_made(cafe, dialogues, tmp_path):
    assert jaxdial.generate(cafe / "cafe.toml", tmp_path) == {"train": 640, "dev": 160, "dev_seen": 160}
    assert [x.turns for x in read_corpus(str(tmp_path / "dev"))] == [x.turns for x in dialogues]
    with pytest.raises(InputError, match="is not an empty folder"):
        jaxdial.generate(cafe / "cafe.toml", tmp_path)
