import json
import re
import subprocess

import pytest

import jaxdial
from jaxdial import Assistant, InputError
from jaxdial.assistant import Call, Fact, Passage, State, Thresholds
from tests import toy
from tests.toy import talk

ORDER = "could I order a large cocoa?"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    (folder / "fox.txt").write_text("it rained all day and the fox is green. and then")
    (folder / "town").mkdir()
    (folder / "town/도서관.md").write_text(
        "# 도서관\n\n도서관은 아침 아홉 시에 문을 엽니다.\n\n# 수영장\n\n수영장 요금은 사천 원입니다.",
        "utf-8",
    )
    return folder


@pytest.fixture(scope="module")
def planner(plans):
    overrides = {"train.steps": 1, "mesh.data": 1, "data.eval": None}
    run = jaxdial.train(plans / "ranker.toml", out=plans / "one-step", overrides=overrides)
    return jaxdial.load(run, {"mesh.data": 1})


@pytest.fixture
def orders():
    return []


@pytest.fixture
def barista(tracker, orders):
    def order(drink, size):
        orders.append((drink, size))

    return Assistant(tracker, functions=[order])


def test_each_component_takes_its_own_turns(tracker, expert, reader, planner, world, folder):
    def book_table(time):
        return f"See you at {time}."

    subject, _, colour = next(x for x in world.facts[101:] if x[1] == "tint")
    assistant = Assistant([reader, expert, planner, tracker], documents=folder, functions=[book_table])
    replies, _ = talk(
        assistant,
        f"what colour is {world.names[subject]}?",
        "book a table for noon",
        "what colour is the fox?",
        "who won the world cup?",
    )
    assert [(x.component, x.text) for x in replies] == [
        ("facts", colour),
        ("tracker", "See you at noon."),
        ("documents", "green"),
        ("none", "I have no evidence for an answer to that."),
    ]
    (fact,), (_, call), (passage,), nothing = (x.evidence for x in replies)
    assert fact == Fact(subject=world.names[subject], relation="tint", object=colour, score=fact.score)
    assert call == Call(function="book_table", arguments=(("time", "noon"),))
    assert (passage.source, nothing) == ("fox.txt", ())
    assert all(f"[next: {x.suggestion.topic} (" in str(x) for x in replies)


def test_a_known_name_in_another_question_is_not_answered(expert, world):
    name = world.names[world.facts[200][0]]
    replies, _ = talk(Assistant(expert), f"how tall was the brother of {name}?", "what colour is zzzzzzz?")
    assert [x.component for x in replies] == ["none", "none"]


def test_a_request_is_completed_and_confirmed_before_its_function_runs(barista, orders):
    (asked, confirming), state = talk(barista, "could I order a latte?", "a large one")
    assert "size" in asked.text and "latte" in confirming.text and not orders
    done, _ = barista("yes", state)
    assert (orders, done.text) == ([("latte", "large")], "Coming right up.")


@pytest.mark.parametrize(
    "turns",
    [
        (ORDER, "no"),
        (ORDER, "no", "yes"),
        (ORDER, "wait, don't"),
        (ORDER, "who won the world cup?", "yes"),
        ("don't order a large cocoa", "yes"),
    ],
)
def test_without_a_plain_yes_nothing_runs(barista, orders, turns):
    talk(barista, *turns)
    assert not orders


def test_a_state_is_a_value_that_resumes_elsewhere(barista, orders, tmp_path):
    _, state = barista(ORDER)
    state.save(tmp_path / "state.json")
    before = hash(state)
    assert barista("yes", State.load(tmp_path / "state.json")) == barista("yes", state)
    assert orders == [("cocoa", "large")] * 2 and hash(state) == before
    with pytest.raises(ValueError, match="frozen"):
        state.exchanges = ()


def test_a_state_of_format_1_opens():
    state = State.load(toy.ROOT / "tests/assistant/state-1.json")
    kinds = {x.kind for exchange in state.exchanges for x in exchange.reply.evidence}
    assert kinds == {"goal", "call", "fact", "passage"} and state.exchanges[0].acts[0].act == "CONFIRM"


def test_a_missing_or_failing_function_is_not_reported_as_done(tracker):
    def book_table(time):
        raise KeyError(time)

    missing, _ = Assistant(tracker)("book a table for noon")
    failed, _ = Assistant(tracker, functions=[book_table])("book a table for noon")
    assert "no function is connected" in missing.text
    assert (failed.text, failed.evidence[1].error) == ("That did not work.", "KeyError: 'noon'")


async def _later(time):
    pass


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        ({"book_tabel": print}, "did you mean BookTable?"),
        ({"book_table": lambda: None}, "should take its intent's slots (time)"),
        ({"book_table": _later}, "without async or yield"),
    ],
)
def test_a_function_that_could_not_serve_is_refused_at_the_start(tracker, functions, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        Assistant(tracker, functions=functions)


def test_parts_that_do_not_fit_are_refused(reader, folder):
    for cause, make in {
        "nothing to answer from": Assistant,
        "needs documents": lambda: Assistant(reader),
        "add a tracking run": lambda: Assistant(documents=folder, functions=[print]),
        "second reading run": lambda: Assistant([reader, reader], documents=folder),
        "1 to 5,000 characters": lambda: Assistant(documents=folder)("a" * 5001),
        "from 0 up to 1": lambda: Thresholds(request=1),
    }.items():
        with pytest.raises(InputError, match=cause):
            make()


def test_documents_alone_answer_with_a_passage_in_korean(folder):
    (found, nothing), _ = talk(Assistant(documents=folder), "수영장 요금이 얼마예요?", "내일 비가 오나요?")
    assert found.text == "# 수영장\n\n수영장 요금은 사천 원입니다."
    assert (nothing.component, nothing.text) == ("none", "그 질문에 답할 근거가 없습니다.")


def test_a_selectors_evidence_slices_the_file(loaded, tmp_path):
    text = "".join(
        f"the {thing} is {colour}. " for thing, colour in zip(toy.THINGS, toy.COLOURS, strict=False)
    )
    (tmp_path / "a.md").write_text("it rained all day. " * 900 + "\n\n" + text)
    least = Thresholds(passage=0.2)
    reply, _ = Assistant(loaded("shared"), documents=tmp_path, thresholds=least)("what is the door?")
    (found,) = reply.evidence
    assert isinstance(found, Passage) and found.start > 6000
    assert reply.text == (tmp_path / "a.md").read_text()[found.start : found.end]


def chat(*arguments, turns):
    return subprocess.run(toy.command("chat", *arguments), input=turns.encode(), capture_output=True)


def test_the_command_calls_functions_and_resumes(cafe, printed, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def order(drink, size):\n    print('noise')\n    return f'{size} {drink}!'"
    )
    arguments = cafe / "runs/cafe", "--functions", tmp_path / "mine.py", "--state", tmp_path / "state.json"
    first = chat(*arguments, turns=f"\ufeff{ORDER}\r\n\r\n")
    assert "[understood: Order(drink='cocoa', size='large')]" in first.stdout.decode()
    second = chat(*arguments, "--json", turns="yes\n" + "a" * 6000)
    assert json.loads(second.stdout)["text"] == "large cocoa!"
    assert second.stderr.decode().endswith(
        "stdin, line 2: a turn should be a text of 1 to 5,000 characters\n"
    )
    assert len(State.load(tmp_path / "state.json").exchanges) == 2


def test_the_command_prints_control_codes_as_text_and_spares_another_file(tmp_path):
    (tmp_path / "a.txt").write_text("The gate \x1b[2J\x9b31m opens at [bold]nine[/bold].")
    printed = chat("--documents", tmp_path, turns="When does the gate open?").stdout.decode()
    assert "\\u001b[2J\\u009b31m opens at [bold]nine[/bold]" in printed and "\x1b" not in printed
    (tmp_path / "other.json").write_text("{}")
    refused = chat("--documents", tmp_path, "--state", tmp_path / "other.json", turns="gate")
    assert b"other.json: format is missing" in refused.stderr
    assert (tmp_path / "other.json").read_text() == "{}"
