import pytest

from evalkit.errors import CallError
from evalkit.graders import similarity
from evalkit.llm import as_model
from tests.support.grading import grade
from tests.support.provider import embedding


def test_without_a_model_it_says_that_it_is_lexical():
    grader = similarity()
    assert grader.__name__ == "lexical_similarity"
    same, near, far = (grade(grader, o, "Refunds take days").value for o in ("refunds take DAYS.", "A refund", "xyz"))
    assert 1 == same > near > far == 0


def test_a_provider_and_a_function_agree(provider):
    async def encode(texts):
        return [embedding(text) for text in texts]

    for model in "text-embedding-3-small", encode, as_model(encode), lambda texts: [embedding(text) for text in texts]:
        assert grade(similarity(model), "red tent", ["stove", "blue tent"]).value == 0.5
        assert grade(similarity(model), " ", "tent").value == 0
    assert len(provider.requests) == 1


@pytest.mark.parametrize("vectors", [[[0, 0], [1, 0]], [[1, 0]], [1, 2], [[float("nan")], [1]]])
def test_a_bad_vector_is_no_score(vectors):
    with pytest.raises(CallError):
        grade(similarity(lambda texts: vectors), "a", "b")


@pytest.mark.optin
def test_a_real_model_puts_meaning_above_spelling():
    model = pytest.importorskip("sentence_transformers").SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    expected, paraphrase, lookalike = (
        "The parcel arrives on Monday.",
        "Your package is due Monday.",
        "The parrot thrives on honey.",
    )
    real = similarity(model.encode)
    assert grade(real, paraphrase, expected).value > grade(real, lookalike, expected).value + 0.3
    assert grade(similarity(), paraphrase, expected).value < grade(similarity(), lookalike, expected).value
    assert "MiniLM" in real.evalkit_spec.config["model"]
