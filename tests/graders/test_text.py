import re
import unicodedata
from datetime import date

import pytest
from hypothesis import given, strategies as st

from evalkit.errors import InputError
from evalkit.graders import contains, contains_expected, exact, excludes, max_cost, max_latency, numeric, regex
from tests.support.grading import grade


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("  paris.\n", "Paris"),
        ('"Paris."', "Paris"),
        ("**Paris**.", "Paris"),
        ("```\nbug\n```", "bug"),
        ("(B)", "b"),
        ("[Yes].", "yes"),
        ("«Paris»", "Paris"),
        ("42.0", "42"),
        ("2024-01-05", date(2024, 1, 5)),
        ({"due": "2024-01-05"}, {"due": date(2024, 1, 5)}),
        ("Hello, world!", "hello world"),
        ("STRASSE", "Straße"),
        ("cafe\u0301", "café"),
        ("−5", "-5"),
        ("Lisboa", ["Lisbon", "Lisboa"]),
        ("Lisboa", '["Lisbon", "Lisboa"]'),
        (9.9, "9.90"),
        ("5.0", 5),
        (0.1 + 0.2, 0.3),
        (False, "no"),
        ("True.", True),
        (0, 0),
        (["a", "b"], ["a", "b"]),
        ('["a","b"]', '["a", "b"]'),
        ({"b": 1, "a": 2}, '{"a": 2, "b": 1}'),
        ('```json\n{"a": 1}\n```', {"a": 1}),
    ],
)
def test_exact_accepts(output, expected):
    assert grade(exact(), output, expected).value is True


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("-5", "5"),
        ("(5)", "5"),
        ("1.000", "1"),
        ("1.5", "15"),
        (".5", "5"),
        ("1,5", "15"),
        ("10²", "102"),
        ("5%", "5"),
        ("C++", "C"),
        ("1.10", "1.1"),
        ("avó", "avô"),
        (7, "007"),
        (True, 1),
        (1, True),
        (True, "1"),
        ("1", True),
        ({"a": True}, {"a": 1}),
        ("", "?"),
        ("!", "?"),
        (10**17 + 1, 10**17),
        ("not Paris", "Paris"),
        ("", ["Paris"]),
    ],
)
def test_exact_tells_apart(output, expected):
    score = grade(exact(), output, expected)
    assert score.value is False and "expected" in score.reason


def test_exact_options():
    assert "contains_expected" in grade(exact(), "The capital is Paris.", "Paris").reason
    assert grade(exact(normalize=False), "paris", "Paris").value is False
    assert grade(exact(), "x", []).status == "skipped"
    assert exact(name="label").evalkit_spec.metrics[0].name == "label"


@given(st.text(min_size=1), st.sampled_from(["NFC", "NFD"]))
def test_any_text_equals_itself_in_any_form(text, form):
    assert grade(exact(), unicodedata.normalize(form, text), [text]).value is True
    assert grade(contains(), f"so {text} it is", expected_terms=[text]).value in (1, None)


@given(st.integers(), st.integers())
def test_integers_match_only_themselves(a, b):
    for grader in exact(), numeric(), contains_expected():
        assert grade(grader, str(a), str(b)).value is (a == b)


@pytest.mark.parametrize(
    ("term", "output", "found"),
    [
        ("úteis", "10 dias U\u0301TEIS", True),
        ("10 dias", "em **10**\u00a0dias", True),
        ("don't", "We don’t", True),
        ("refund", "It was refunded", True),
        ("$49", "over $49.00.", True),
        ("10", "10kg", True),
        (1995.0, "In 1995.", True),
        (date(2024, 1, 5), "Due 2024-01-05.", True),
        ("7 days", "5-7 days", True),
        ("df -h", "Run `df -h`.", True),
        ("東京", "首都は東京です", True),
        ("NO", "Noruega: NO", True),
        ("second", {"text": "first\nsecond"}, True),
        ("policy", "See our policies.", True),
        ("cancel", "It was cancelled.", True),
        ("Charge", "We are charging it.", True),
        ("use", "It was used.", True),
        ("apolog", "We apologize.", True),
        ("escalat", "See the escalation path.", True),
        ("30 days", "a 30-day window", True),
        ("business day", "two business days", True),
        ("PDF", "Attach the PDFs.", True),
        ("10 dias", "em _10_ *dias*", True),
        ("dia útil", "em 5 dias úteis", True),
        ("nota fiscal", "as notas fiscais", True),
        ("cartão", "Aceitamos cartões.", True),
        ("item", "os itens", True),
        ("mês", "12 meses", True),
        ("valor", "os valores", True),
        ("aprovado", "A compra foi aprovada.", True),
        ("reembolso", "Será reembolsado.", True),
        ("reembols", "É reembolsável.", True),
        ("cancel", "Peça o cancelamento.", True),
        ("úteis", '{"prazo": "dias \\u00fateis"}', True),
        ("443", {"ports": [80, 443]}, True),
        ('"ok":true', '{"ok": true}', True),
        ("timeout", "Set connectTimeout.", True),
        ("retries", "Set MAX_RETRIES.", True),
        ("error", "It raises ValueError.", True),
        ("useState", "const [a] = useState(0)", True),
        ("--force", "git push --force", True),
        ("sk-", "The key is sk-abc", True),
        ("SELECT *", "select * from t", True),
        ("Java", "Use JavaScript.", False),
        ("http", "https://example.com", False),
        ("we can", "We can't.", False),
        ("refundable", "It is non-refundable.", False),
        ("password", "Go passwordless.", False),
        ("not", "Noted.", False),
        ("fee", "the RSS feed", False),
        ("the", "one thing", False),
        ("plan", "two planes", False),
        ("eight", "eighty", False),
        ("Daniel", "Daniela", False),
        ("conta", "Entre em contato.", False),
        ("sete", "em setembro", False),
        ("senha", "Vamos desenhar.", False),
        ("segunda", "Segundo a política", False),
        ("NO", "Entregamos na Noruega", False),
        ("CEP", "na recepção", False),
        ("valid", "It is invalid", False),
        ("HTTP", "HTTPS", False),
        ("7 dias", "17 dias", False),
        ("5 days", "2.5 days", False),
        ("$49", "$49.99", False),
        ("1", "1,000", False),
        ("5", "It is -5", False),
    ],
)
def test_terms_match_words_and_numbers(term, output, found):
    assert grade(contains(), output, expected_terms=[term]).value == found
    assert grade(excludes(), output, must_not_contain=[term]).value is not found


@pytest.mark.parametrize(
    ("term", "output"),
    [("AKIA", "It is AKIAIOSFODNN7EXAMPLE"), ("123.456", "CPF 123.456.789-00"), ("4111", "4111111111111111")],
)
def test_part_of_a_key_is_a_leak_but_not_an_answer(term, output):
    assert grade(excludes(term), output).value is False
    assert grade(contains(term), output).reason == f'missing "{term}" (it is only part of a longer word or number)'


def test_contains_scores_the_share_and_names_what_is_missing():
    score = grade(contains(), "Use kubectl", expected_terms=["kubectl", "undo", 3, " "])
    assert (score.value, score.reason) == (1 / 3, 'missing "undo", "3"')
    assert grade(contains("reembols", whole_words=False), "Reembolsamos").value == 1
    assert grade(contains(), "x", expected_terms=[]).status == grade(excludes(), "x").status == "skipped"


def test_regex():
    assert grade(regex(r"#\d+"), "Order #12").reason == 'matched "#12"'
    assert grade(regex(re.compile("ORDER", re.IGNORECASE)), "order").value is True
    assert grade(regex(), "abc", pattern="^b").value is False
    assert grade(regex(), "abc").status == "skipped"
    with pytest.raises(InputError, match="not a regular expression"):
        regex("(")


@pytest.mark.parametrize(
    ("output", "expected", "options", "passes"),
    [
        ("3 boxes of 14 make 42.", "42", {}, True),
        ("42 (see part 3)", 42, {"pick": "first"}, True),
        ("$1,234.50", 1234.5, {}, True),
        ("R$ 1.234,50", "1234.5", {}, True),
        ("9,90", "9.90", {}, True),
        ("1\u202f000", 1000, {}, True),
        ("1.234", 1234, {"decimal": ","}, True),
        ("1.234", 1234, {}, False),
        ("Custa R$ 1.500.", 1500, {}, True),
        ("R$5,899", 5.899, {}, True),
        ("It costs $49 [1][2].", 49, {}, True),
        ("2 and 3 make 5, so the answer is [5]", 5, {}, True),
        ("[7]", 7, {}, True),
        (r"\boxed{\frac{3}{4}}", 0.75, {}, True),
        (r"\boxed{12{,}500}", 12500, {}, True),
        (r"25 \text{cm}^2", 25, {}, True),
        ("25 m^2", 2, {}, False),
        ("-$5", -5, {}, True),
        ("$-5", -5, {}, True),
        ("- 5", 5, {}, True),
        ("3-5", 5, {}, True),
        ("1/2", 0.5, {}, True),
        ("1/2", 2, {}, False),
        ("1e3", 1000, {}, True),
        ("1.1", 1, {"tolerance": 0.1}, True),
        ("1.11", 1, {"tolerance": 0.1}, False),
        ("-105", -100, {"relative": 0.05}, True),
        ("v2", 2, {}, False),
        (True, 1, {}, False),
        (float("nan"), 1, {}, False),
        ("I do not know", 0, {}, False),
    ],
)
def test_numeric(output, expected, options, passes):
    assert grade(numeric(**options), output, expected).value is passes


def test_numeric_needs_one_expected_number_and_a_sane_tolerance():
    assert grade(numeric(), "5", "3 to 5").status == "skipped"
    with pytest.raises(InputError, match="tolerance"):
        numeric(-1)


def test_limits_never_pass_what_is_unknown():
    assert [max_latency(1)(seconds).value for seconds in (1, 1.01, None)] == [True, False, None]
    assert [max_cost(0.3)(usd).value for usd in (0.1 + 0.2, 0.31, None)] == [True, False, None]
