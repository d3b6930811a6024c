import json

import pytest

from jaxdial import InputError
from jaxdial.tasks.facts.metaqa import read_metaqa_questions
from tests.toy import real_data


def test_questions_lose_the_brackets_of_their_topic(tmp_path):
    path = tmp_path / "qa_dev.txt"
    path.write_text("who made [[REC] 2]?\tA| B\r\n\r\nno topic\t1984\r\nno answer\t\r\n", "utf-8-sig")
    questions = read_metaqa_questions(str(path))
    assert next(questions)[0] == {"id": "qa_dev-0", "question": "who made [REC] 2?", "answers": ["A", "B"]}
    assert next(questions) == (
        {"id": "qa_dev-1", "question": "no topic", "answers": ["1984"]},
        f"{path}, line 3",
    )
    with pytest.raises(InputError, match="line 4: should be a question, a tab, and answers"):
        next(questions)


def test_the_official_file_agrees_with_its_conversion():
    official = read_metaqa_questions(str(real_data("format-samples/metaqa-1hop-qa_dev.txt")))
    converted = map(json.loads, real_data("metaqa/questions-1hop-train.jsonl").read_text().splitlines())
    assert [(x["question"], x["answers"]) for x, _ in official] == [
        (x["question"].strip(), x["answers"]) for x in converted
    ]
