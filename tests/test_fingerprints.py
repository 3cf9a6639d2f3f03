import functools
from dataclasses import dataclass
from pathlib import Path

import pytest

from evalkit.errors import InputError
from evalkit.fingerprints import function_fingerprint
from evalkit.importing import import_function

BASE = """
import re
BANNED = ["maybe"]
API_KEY = "first-key"
seen = []

def clean(text):
    return re.sub(" +", " ", text)

def grade(output, limit=10):
    seen.append(output)
    return len(clean(output)) < limit and output not in BANNED and bool(API_KEY)
"""


def fingerprint(source, name):
    Path(f"{name}.py").write_text(source)
    return function_fingerprint(import_function(f"{name}.py:grade"))


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("    seen.append", '    """Now documented."""\n    # and commented\n\n    seen.append', True),
        ("first-key", "second-key", True),
        ("seen = []", "seen = ['earlier']", True),
        ("< limit", "<= limit", False),
        ("limit=10", "limit=11", False),
        ('["maybe"]', '["maybe", "perhaps"]', False),
        ('" +"', '" *"', False),
    ],
)
def test_only_what_changes_results_changes_the_fingerprint(old, new, is_same, tmp_path):
    stem = f"m{abs(hash(tmp_path))}"
    assert (fingerprint(BASE, f"{stem}a") == fingerprint(BASE.replace(old, new), f"{stem}b")) is is_same


def test_the_fingerprint_is_the_same_on_every_python():
    assert fingerprint(BASE, "pinned") == "2345c7a802642c7e"


def test_lambdas_on_one_line_and_bound_settings_differ():
    class Bot:
        def __init__(self, prompt):
            self.prompt, self.calls = prompt, 0

        def answer(self, question):
            self.calls += 1
            return self.prompt + question

    functions = [lambda x: x + 1, lambda x: x + 2, Bot("a").answer, Bot("b").answer]
    functions += [functools.partial(max, 1), functools.partial(max, 2), str.upper, str.lower]
    before = list(map(function_fingerprint, functions))
    functions[2]("question")
    assert len(set(before)) == len(functions) and list(map(function_fingerprint, functions)) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("app", "module:function"),
        ("gone.py:f", "no file gone.py"),
        ("json:load_s", "Did you mean"),
        ("bad.py:f", "ZeroDiv"),
    ],
)
def test_a_function_that_cannot_be_found_is_named(text, message):
    Path("bad.py").write_text("1 / 0")
    with pytest.raises(InputError, match=message):
        import_function(text)


class Settings:
    pass


@dataclass
class Limits:
    words: int = 5


class Agent:
    def __init__(self):
        self.options, self._limits, self.history = {"prompt": "short", "api_key": "a"}, Limits(), []

    def remember(self, question):
        self.history.append(question)

    def ask(self, question):
        self.remember(question)
        return self.options["prompt"]


@pytest.mark.parametrize(
    ("edit", "is_same"),
    [
        ("agent.options['prompt'] = 'long'", False),
        ("agent._limits.words = 9", False),
        ("settings.model = 'large'", False),
        ("agent.options['api_key'] = 'b'", True),
        ("settings.unread = 1", True),
        ("target('question')", True),
    ],
)
def test_the_settings_of_objects_count_and_their_state_does_not(edit, is_same):
    agent, settings = Agent(), Settings()
    settings.model = "small"

    def target(question):
        return agent.ask(question) + settings.model

    before = function_fingerprint(target, containers=False)
    exec(edit)
    assert (function_fingerprint(target, containers=False) == before) is is_same
