"""The widgets that show one output at a time: a queue to label, and a whole run to browse."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from functools import cached_property
from typing import Any

from evalkit.analysis.calibration.labelled import same_scale
from evalkit.analysis.findings import count
from evalkit.analysis.scoreboard import NO_CATEGORY
from evalkit.datasets.cells import unpack
from evalkit.errors import InputError, suggest
from evalkit.store.folder import Store
from evalkit.store.labels import Label, standing
from evalkit.store.results import Results
from evalkit.store.tables import pick
from evalkit.views.blocks import Block, Heading
from evalkit.views.widgets.content import laid_out
from evalkit.views.widgets.deck import OVERALL, Deck, Json, Key, View, case_parts, pane, trial_of
from evalkit.workflows.labelling import Answer, Scheme, answers

_QUEUES = {"random": "a random sample", "picked": "chosen cases"}


def _searchable(text: str) -> str:
    """Without case or accents."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold()


class Finder:
    """The filters that both browsers have."""

    def __init__(self, *runs: Results) -> None:
        self.runs = runs
        self.categories = {i: name or NO_CATEGORY for i, name in pick(runs[-1].case_table, "case_id", "category")}

    @cached_property
    def _texts(self) -> dict[str, str]:
        texts: dict[str, list[str]] = {}
        for results in self.runs:
            for row in pick(results.outputs, "case_id", "input", "expected", "output", "error"):
                texts.setdefault(row[0], []).extend(filter(None, row))
        return {case_id: _searchable("\n".join(parts)) for case_id, parts in texts.items()}

    def options(self, view: View, shows: list[str], metrics: list[str]) -> dict[str, list[str]]:
        options = {"show": shows, "category": sorted(set(self.categories.values())), "metric": metrics}
        for name, known in options.items():
            if view[name] and view[name] not in known:
                cure = suggest(view[name], known) or f" Give one of: {', '.join(known[:20])}."
                raise InputError(f"{name}={view[name]!r} is not known here.{cure}")
        return options

    def keeps(self, view: View) -> Callable[[str], bool]:
        category, text = view["category"], _searchable(view["text"].strip())
        return lambda i: category in ("", self.categories[i]) and (not text or text in self._texts[i])


class OneOutput(Deck):
    def __init__(
        self, store: Store, results: Results, scheme: Scheme, golden: tuple[str, Callable[..., Any]], **setup: Any
    ) -> None:
        self._results, self._scheme, self._add_case = results, scheme, golden[1]
        self._answers: dict[Key, Answer] = {answer[:2]: answer for answer in answers(results)}
        self._blind, kind = setup["blind"], "scale" if scheme.scale else "class" if scheme.classes else "verdict"
        setup["identity"] = [type(self).__name__, results.info.outputs_id, str(scheme), *setup.get("identity", ())]
        from_file = bool(results.info.dataset_path) and not results.info.ingested
        super().__init__(store, choices=scheme.choices, kind=kind, cases=golden[0], from_file=from_file, **setup)

    def _card(self, key: Key, view: View, done: bool) -> Json:
        row, scores = trial_of(self._results, *key)
        side = pane(self._results, row, scores, hidden=self._blind and not done)
        side |= {"title": "output", "output": laid_out(row["output"])}
        return case_parts(row) | {"sides": [side], "expected": row["expected"]}

    def _subjects(self, key: Key, view: View) -> dict[str, Label]:
        answer = self._answers.get(key)
        return {"label": self._blank(self._results, answer._asdict(), view["metric"] or OVERALL)} if answer else {}

    def _judgement(self, key: Key, slot: str, action: Json) -> Json:
        return self._scheme.read(action["choice"], self._results.info.metrics.get(action["view"]["metric"]))

    def _answer(self, request: Json) -> Json:
        if request["type"] != "golden":
            return super()._answer(request)
        case, info = self._results.cases[request["key"][0]], self._results.info
        if not request["expected"].strip():
            raise InputError("Write the answer that should have been given.")
        row = trial_of(self._results, *request["key"])[0]
        is_json = row["output_is_json"] or isinstance(case.expected, dict | list)
        added = self._add_case(
            request["path"],
            case.input,
            unpack(request["expected"]) if is_json else request["expected"].strip(),
            context=case.context,
            category=case.category,
            source=request["source"].strip() or f"run {info.outputs_id}, case {case.id}, labelled by {self.annotator}",
        )
        masked = ", ".join(f"{found.hint} → {found.placeholder} in {found.field}" for found in added.masked)
        text = f"Added {added.case.id} to {added.path}. " + (f"Masked: {masked}." if masked else "Nothing was masked.")
        return {"text": f"{text} Names and street addresses are never masked.", "key": request["key"]}


class Labeller(OneOutput):
    """A queue of outputs to label. `.labels` has what was saved."""

    def __init__(
        self, store: Store, results: Results, metric: str, drawn: str, queue: list[Answer], **setup: Any
    ) -> None:
        self._metric, self._drawn, self._queue = metric, drawn, queue
        about = _QUEUES.get(drawn, drawn) + ("" if setup["blind"] else f" of {results.info.name}")
        self._title = Heading(f"Labelling {metric}", f"{about} · {count(len(queue), 'output')}")
        setup |= {"identity": [metric, drawn], "view": {"metric": metric}, "queue": True}
        super().__init__(store, results, title=metric, about=about, **setup)

    def _order(self, view: View) -> list[Key]:
        return [answer[:2] for answer in self._queue]

    def _judgement(self, key: Key, slot: str, action: Json) -> Json:
        return super()._judgement(key, slot, action) | {"drawn": self._drawn}

    def _choice(self, key: Key, slot: str, history: list[Label]) -> str | None:
        """A sample that passed over what was labelled for other reasons would not be random, so it asks again."""
        here = (self._drawn, self._results.info.outputs_id)
        counts = self._drawn in ("failures", "picked") or any((one.drawn, one.run_id) == here for one in history)
        last = standing(history)
        on_offer = last.label in self._scheme.choices and same_scale(last.scale, self._scheme.scale)
        return last.label if counts and on_offer else None

    def _heading(self) -> list[Block]:
        return [self._title]


class RunBrowser(OneOutput):
    """Every output of a run with its scores, failures first. `.labels` has what was saved."""

    def __init__(self, store: Store, results: Results, view: View, **setup: Any) -> None:
        self._finder = Finder(results)
        filters = self._finder.options(view, ["all", "failed", "passed"], list(results.info.metrics))
        setup |= {"view": view, "filters": filters, "blind": False, "scheme": Scheme()}
        super().__init__(store, results, title=results.info.name, about="failures first", **setup)

    def _order(self, view: View) -> list[Key]:
        keeps, metric = self._finder.keeps(view), view["metric"]
        rows = list(pick(self._results.outputs, "case_id", "trial", "passed"))
        if metric:
            scores = [row for row in pick(self._results.scores, "metric", "passed", "value") if row[0] == metric]
            sign = -1 if self._results.info.metrics[metric].lower_is_better else 1
            ranked = sorted(zip(rows, scores, strict=True), key=lambda both: sign * (both[1][2] or 0))
            rows = [(*row[:2], score[1]) for row, score in ranked if score[2] is not None]
        verdicts = {"all": (False, None, True), "failed": (False,), "passed": (True,)}[view["show"]]
        return [row[:2] for verdict in verdicts for row in rows if row[2] is verdict and keeps(row[0])]

    def _heading(self) -> list[Block]:
        return [Heading(self._results.info.name, "failures first")]
