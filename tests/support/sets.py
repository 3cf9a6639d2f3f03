"""Small golden sets and runs whose right results are plain to see."""

import evalkit as ek


def numbered(n, **fields):
    return [{"id": f"c{i}", "input": f"q{i}", "expected": f"q{i}", **fields} for i in range(n)]


def echo(question):
    return question


def same(output, expected):
    return output == expected


def run_failing(cases, wrong=(), graders=(same,), **options):
    """A run in which exactly the cases in `wrong` get a wrong answer."""
    return ek.run(cases, lambda case: "wrong" if case.id in wrong else case.expected, list(graders), **options)
