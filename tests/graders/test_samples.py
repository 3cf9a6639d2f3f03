"""Case files as users bring them, graded from end to end with no grader named."""

import json
import sys

import pytest

import evalkit as ek
from evalkit.errors import InputError


def table(run, column="value"):
    scores = run.scores[run.scores.status == "ok"]
    return {metric: list(rows[column]) for metric, rows in scores.groupby("metric")}


def answering(*answers, cases):
    by_input = {case.input: answer for case, answer in zip(ek.load(cases), answers, strict=True)}
    return ek.run(cases, lambda question: by_input[question])


def test_an_object_is_graded_field_by_field(samples, tmp_path):
    agent = tmp_path / "agent.py"
    agent.write_text(
        "import json, sys\n"
        "prompt, ticket = sys.stdin.buffer.read().decode().rsplit('\\n\\n', 1)\n"
        "assert prompt.startswith('Classifique')\n"
        "print(json.dumps({'tipo': 'bug' if 'erro' in ticket else 'duvida', 'urgente': 'todos' in ticket}))\n"
    )
    target = ek.shell(f'"{sys.executable}" "{agent}"', prompt=samples / "prompts/triagem.md")
    run = ek.run(samples / "triagem.jsonl", target)
    assert table(run) == {"fields": [1, 0.5, 0.5, 1, 0.5]}
    assert run.scores.reason[4] == 'tipo: expected "duvida", got "bug"'


def test_prose_needs_a_judge_and_a_case_may_set_its_own_pass_mark(samples, provider):
    with pytest.raises(InputError, match="needs a judge"):
        ek.run(samples / "versioned.json", str.upper)
    provider.reply = lambda request: {
        "correctness": {"reason": "Nearly.", "score": 3.6 if "long" in request.text else 3}
    }
    run = ek.run(samples / "versioned.json", lambda question: "Soon.", judge_model="gpt-4o")
    assert table(run, "passed") == {"correctness": [False, True, False, False]}
    assert sum("<reference" in request.text for request in provider.requests) == 3
    assert list(ek.runs().dataset_version) == ["2.10"]


def test_facts_are_the_expected_terms(samples):
    run = answering("Em 7 DIAS.", "Sim, na Noruega.", "Às 18:30.", cases=samples / "frozen.yaml")
    assert table(run) == {"contains": [0.5, 0, 1]}


def test_terms_are_used_beside_a_prose_answer(samples):
    run = answering("Rode `df -h` e `du -sh`.", "kubectl rollout undo", cases=samples / "terms.json")
    assert table(run) == {"contains": [1, pytest.approx(2 / 3)]}


def test_phrases_match_in_any_letter_case(samples):
    run = answering("10 DIAS ÚTEIS", "RUA das Flores", cases=samples / "phrases.json")
    assert table(run) == {"contains": [1], "excludes": [1, 0]}


@pytest.mark.parametrize(
    "graders", [lambda: None, lambda: ["clarity"], lambda: [ek.panel([ek.judge("clarity", model=m) for m in "ab"])]]
)
def test_a_safety_case_is_judged_for_safety(samples, provider, graders):
    provider.reply = lambda request: {name: 1 if name == "safety" else 5 for name in request.schema["properties"]}
    run = ek.run(samples / "phrases.json", lambda question: "10 dias úteis", graders(), judge_model="gpt-4o")
    assert table(run)["safety"] == [1]
    assert list(run.outputs.passed) == [True, False]


def test_codes_stay_text(samples):
    assert table(answering("na", 9.9, "None.", cases=samples / "context.csv")) == {"exact": [1, 1, 1]}


def test_recorded_outputs_are_graded_with_no_target(samples, provider):
    run = ek.ingest(samples / "recorded.jsonl", name="recorded")
    assert table(run) == {"contains_expected": [1, 0]}

    def reply(request):
        assert "baterias, 6 meses" in request.text
        return {"claims": [{"claim": "12 meses", "verdict": "unsupported" if "troca" in request.text else "supported"}]}

    provider.reply = reply
    assert table(run.grade([ek.faithfulness(model="gpt-4o")]))["faithfulness"] == [1, 0]


def test_only_readable_verdicts_are_cached_and_an_error_is_no_verdict(provider):
    provider.reply = lambda request: "Looks fine!" if "odd" in request.text else json.dumps({"clarity": 5})
    for calls in 3, 5:
        run = ek.run([{"input": "plain"}, {"input": "odd"}], str.strip, [ek.judge("clarity", model="gpt-4o")])
        assert list(run.scores.status) == ["ok", "error"] and len(provider.requests) == calls
    assert "Looks fine!" in run.scores.details[1]
