"""The evaluation command, on small invented files in the public sets' formats."""

import csv
import json

import pytest

from bench import answers

LOCOMO = {
    "sample_id": "one",
    "conversation": {
        "speaker_a": "Ann",
        "speaker_b": "Bob",
        "session_1_date_time": "1:56 pm on 8 May, 2023",
        "session_1": [{"speaker": "Ann", "text": "I adopted a beagle."}, {"speaker": "Bob", "text": "Lovely!"}],
    },
    "qa": [
        {"question": "What did Ann adopt?", "answer": "a beagle", "category": 4},
        {"question": "Why?", "category": 5},
    ],
}


def run(proxy, capsys, file, *more):
    answers.main([str(file), "--url", f"{proxy.url}/v1", "--model", "m", "--out", str(file.with_name("out")), *more])
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines() if line.startswith("{")]
    return {row["memory"]: row for row in rows if row["category"] == "all"}


def test_locomo_is_scored_and_a_run_resumes(proxy, upstream, tmp_path, capsys):
    (file := tmp_path / "locomo.json").write_text(json.dumps([LOCOMO]))
    upstream.reply = "The beagle puppy"
    first = run(proxy, capsys, file)
    assert (first["read"]["F1"], first["read"]["BLEU-1"]) == (pytest.approx(66.7), 50)
    assert "2023-05-08:\nAnn: I adopted a beagle." in upstream.requests[0].block and first["off"]["tokens"] == 0

    (tmp_path / "out").write_text((tmp_path / "out").read_text()[:-20])
    assert run(proxy, capsys, file)["off"]["questions"] == 1 and len(upstream.requests) == 3


def test_personamem_sees_its_context_only_so_far(proxy, upstream, tmp_path, capsys):
    said = [{"role": "user", "content": f"User: I love {thing}."} for thing in ("jazz", "opera")]
    (tmp_path / "contexts").write_text(json.dumps({"c": said}))
    row = {"user_question_or_message": "What music do I love?", "question_type": "recall", "correct_answer": "(b)"}
    row |= {"all_options": "['(a) Rock', '(b) Jazz']", "shared_context_id": "c", "end_index_in_shared_context": 1}
    with (file := tmp_path / "questions.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([row, row.values()])
    upstream.reply = "(b) Jazz"
    assert run(proxy, capsys, file, "--contexts", str(tmp_path / "contexts"))["read"]["accuracy"] == 100
    assert "jazz" in upstream.requests[0].block and "opera" not in upstream.requests[0].block
