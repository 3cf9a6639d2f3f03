"""The base of the three widgets: a deck of cards, each a case with one or two outputs for a person to judge.

The data stays here. The browser asks for a window of cards ahead, and keeps each action until it hears that the action
is on disk. An action names its card and has an id, so it can be sent again, even to a later kernel.
"""

from __future__ import annotations

import secrets
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget
import orjson
import traitlets

from evalkit.errors import EvalkitError
from evalkit.records import digest
from evalkit.redaction import redact
from evalkit.store.folder import Store
from evalkit.store.labels import Label, label_log, read_labels, save_labels, standing, subject_of, undoing
from evalkit.store.results import Results
from evalkit.store.tables import Row
from evalkit.views.blocks import Block, Table, clip
from evalkit.views.html import stylesheet, to_html
from evalkit.views.terminal import to_text
from evalkit.views.widgets.content import laid_out
from evalkit.workflows.labelling import Answer, annotator_name, as_tags

if TYPE_CHECKING:
    import pandas as pd

Key = tuple[Any, ...]  # a case's id, then the trial of each output
View = dict[str, str]  # the filters
Json = dict[str, Any]
WINDOW, WINDOW_SECONDS = 60, 0.1  # a window ends at whichever comes first
STATIC_ROWS = 10
OVERALL = "overall"  # the metric of a pass or fail that is given while no metric is chosen
PREFERENCE = "preference"  # the metric of a choice between two outputs
_HERE = Path(__file__).parent


def trial_of(results: Results, case_id: str, trial: int) -> tuple[Row, list[Row]]:
    outputs, scores = results.rows(case_id)
    return next(row for row in outputs if row["trial"] == trial), [row for row in scores if row["trial"] == trial]


def pane(results: Results, row: Row, scores: list[Row], *, hidden: bool) -> Json:
    """All of an output but its text. What is `hidden` never reaches the browser."""
    shown: Json = {"error": row["error"], "tools": laid_out(row["tool_calls"]), "scores": []}
    if hidden:
        return shown
    for score in scores if row["status"] == "ok" else ():
        metric, value = results.info.metrics[score["metric"]], score["value"]
        text = score["status"] if value is None else f"{round(value, 2):g}"
        if value is not None and metric.binary and score["passed"] is not None:
            text = "pass" if score["passed"] else "fail"
        elif value is not None and metric.scale and metric.scale[1] != 1:
            text += f" of {metric.scale[1]:g}"
        shown["scores"].append({"text": text} | {name: score[name] for name in ("metric", "passed", "reason")})
    return shown | {"name": results.info.name, "passed": row["passed"], "revealed": True}


def case_parts(row: Row) -> Json:
    metadata = orjson.loads(row["metadata"])
    reference = laid_out(row["expected"])
    for field, name in (("expected_terms", "must hold"), ("must_not_contain", "must not hold"), ("rubric", "rubric")):
        if value := metadata.get(field):
            text = " · ".join(map(str, value)) if isinstance(value, list) else str(value)
            reference.append({"kind": "prose", "name": name, "parts": [text]})
    parts = {"id": row["case_id"], "category": row["category"], "input": laid_out(row["input"])}
    return parts | {"reference": reference, "context": laid_out(row["context"], passages=True)}


class TableWithoutKernel:
    """A viewer that finds no kernel drops a widget's other forms, so a table goes out too, which the widget hides."""

    model_id: Any

    def _blocks(self) -> list[Block]:
        raise NotImplementedError

    @cached_property
    def _table_class(self) -> str:
        return f"ekw-static-{secrets.token_hex(6)}"

    def _hiding(self) -> str:
        return f".{self._table_class}, .jp-OutputArea-child:has(.{self._table_class}) {{ display: none }}"

    def _repr_html_(self) -> str:
        return to_html(self._blocks())

    def __repr__(self) -> str:
        return to_text(self._blocks())

    def _ipython_display_(self) -> None:
        from IPython.display import display

        view, blocks = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}, self._blocks()
        display({"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}, raw=True)
        table = f'<div class="{self._table_class}">{to_html(blocks)}</div>'
        display({"text/html": table, "text/plain": to_text(blocks)}, raw=True)


class Deck(TableWithoutKernel, anywidget.AnyWidget):
    """A subclass gives `_order`, `_card`, `_subjects`, `_judgement` and `_heading`."""

    _esm = "\n".join((_HERE / name).read_text("utf-8") for name in ("link.js", "card.js", "deck.js"))
    _css = stylesheet() + (_HERE / "deck.css").read_text("utf-8")
    _start = traitlets.Dict().tag(sync=True)  # the first cards, so that the widget opens while the kernel is busy

    def __init__(self, store: Store, annotator: str | None, identity: list[Any], view: View, **setup: Any) -> None:
        self._store, self.annotator, self._view = store, annotator_name(annotator), view
        self._ordered: tuple[View, list[Key]] | None = None
        self._has_filters = "filters" in setup
        self._confirmed: set[str] = set()
        setup["hiding"] = self._hiding()
        setup |= {"annotator": self.annotator, "identity": digest([str(store), self.annotator, *identity])}
        super().__init__(_start={"setup": setup, "page": self._open(view)})
        self.on_msg(self._hear)

    def _order(self, view: View) -> list[Key]:
        raise NotImplementedError

    def _card(self, key: Key, view: View, done: bool) -> Json:
        raise NotImplementedError

    def _subjects(self, key: Key, view: View) -> dict[str, Label]:
        """A blank label for each question that the card asks. Notes go with the first."""
        raise NotImplementedError

    def _judgement(self, key: Key, slot: str, action: Json) -> Json:
        """The fields of a label for the choice that was made."""
        raise NotImplementedError

    def _heading(self) -> list[Block]:
        raise NotImplementedError

    def _choice(self, key: Key, slot: str, history: list[Label]) -> str | None:
        """The button that a person's earlier labels amount to, or None where the question is still open."""
        return standing(history).label

    def _blank(self, results: Results, row: Row, metric: str, **fields: Any) -> Label:
        answer = Answer(*(row[name] for name in Answer._fields))
        blank = {"metric": metric, "annotator": self.annotator, "value": None, "label": "", "kind": "note"}
        return answer.labelled(results, **(blank | fields))

    def _keys(self, view: View) -> list[Key]:
        if self._ordered is None or self._ordered[0] != view:
            self._ordered = (view, self._order(view))
        return self._ordered[1]

    def _history(self, subject: Label) -> list[Label]:
        mine = self._mine.get(subject.case_id, ())
        return [label for label in mine if not label.undone and subject_of(label) == subject_of(subject)]

    def _marks(self, key: Key, view: View) -> Json:
        """What this annotator has said of a card."""
        marks: Json = {"slots": {}, "note": "", "tags": "", "earlier": None}
        for place, (slot, subject) in enumerate(self._subjects(key, view).items()):
            if history := self._history(subject):
                last = standing(history)
                if last.kind != "note" and (choice := self._choice(key, slot, history)):
                    marks["slots"][slot] = choice
                elif not place:
                    marks["earlier"] = last.label or None
                marks |= {} if place else {"note": last.note or "", "tags": ", ".join(last.tags)}
        return marks

    @staticmethod
    def _is_done(slots: Json) -> bool:
        return "label" in slots or {"left", "right"} <= slots.keys()

    def _item(self, key: Key, view: View) -> Json:
        marks = self._marks(key, view)
        return self._card(key, view, self._is_done(marks["slots"])) | {"key": key, "marks": marks}

    def _window(self, view: View, places: Iterable[int]) -> Json:
        items: Json = {}
        keys, deadline = self._keys(view), time.monotonic() + WINDOW_SECONDS
        for place in places:
            if 0 <= place < len(keys) and (not items or time.monotonic() < deadline):
                items[str(place)] = self._item(keys[place], view)
        return {"view": view, "items": items}

    def _open(self, view: View) -> Json:
        """Reads the labels afresh. A queue goes on after its last label, and a browser at its first open card."""
        self._mine: dict[str, list[Label]] = defaultdict(list)
        tags: set[str] = set()
        for label in label_log(self._store):
            tags.update(label.tags)
            if label.annotator == self.annotator:
                self._mine[label.case_id].append(label)
        keys, done = self._keys(view), {}
        asked = (view["metric"] or OVERALL, PREFERENCE)
        begun = {case_id for case_id, labels in self._mine.items() if any(x.metric in asked for x in labels)}
        for place, key in enumerate(keys):
            if key[0] in begun and self._is_done(slots := self._marks(key, view)["slots"]):
                done[place] = slots.get("label", "graded")
        last = max(() if self._has_filters else done, key=lambda place: self._mine[keys[place][0]][-1].at, default=-1)
        start = next((place for place in (*range(last + 1, len(keys)), *range(last + 1)) if place not in done), 0)
        page = {"total": len(keys), "start": start, "done": list(done.items()), "tags": sorted(tags)}
        return self._window(view, range(start, start + WINDOW)) | page

    def _apply(self, action: Json) -> None:
        key, view = tuple(action["key"]), action["view"]
        if "undo" in action:
            # Read afresh, since another widget may have labelled the same output meanwhile.
            save_labels(self._store, undoing(self._read_mine(key[0]), action["undo"]))
            self._mine[key[0]] = self._read_mine(key[0])
            return
        if any(label.action == action["id"] for label in self._mine[key[0]]):
            return
        subjects = self._subjects(key, view)
        first = next(iter(subjects))
        slot = action.get("slot", first)
        fields = self._judgement(key, slot, action) if "slot" in action else {}
        if action.get("swayed") and any(label.drawn == "random" for label in self._history(subjects[slot])):
            fields["drawn"] = "disagreements"  # changed after seeing the score: a second look, and no blind one
        if slot == first:
            fields |= {"note": redact(action["note"].strip()) or None, "tags": as_tags(action["tags"])}
        label = replace(subjects[slot], action=action["id"], **fields)
        save_labels(self._store, [label])
        self._mine[key[0]].append(label)

    def _read_mine(self, case_id: str) -> list[Label]:
        return [x for x in label_log(self._store) if (x.case_id, x.annotator) == (case_id, self.annotator)]

    def _save(self, actions: list[Json]) -> Json:
        """In order, and no further than the first that fails."""
        reply: Json = {"saved": [], "cards": []}
        for action in actions:
            try:
                self._apply(action)
            except EvalkitError as error:
                return reply | {"error": str(error)}
            reply["saved"].append(action["id"])
            if self._start["setup"]["blind"] and action["id"] not in self._confirmed:
                reply["cards"].append(self._item(tuple(action["key"]), action["view"]))
            self._confirmed.add(action["id"])
        return reply

    def _answer(self, request: Json) -> Json:
        if request["type"] == "save":
            return self._save(request["actions"])
        if request["type"] == "open":
            return self._open(request["view"])
        return self._window(request["view"], request["places"][:WINDOW])

    def _hear(self, _widget: Any, request: Json, _buffers: Any) -> None:
        try:
            reply = self._answer(request)
        except Exception as error:  # a traceback here would go to a log that nobody reads
            reply = {"error": str(error) if isinstance(error, EvalkitError) else f"{type(error).__name__}: {error}"}
        self.send(reply | {"type": request["type"], "to": request["from"]})

    @property
    def labels(self) -> pd.DataFrame:
        """Every annotator's standing labels and notes on the cases that the widget opened with."""
        import pandas as pd

        labels = read_labels(self._store, notes=True)
        ids = {label.case_id for label in labels}
        keys = (key for key in self._keys(self._view) if key[0] in ids)
        wanted = {subject_of(blank) for key in keys for blank in self._subjects(key, self._view).values()}
        found = [label for label in labels if subject_of(label) in wanted]
        names = ["case_id", "metric", "annotator", "label", "value", "note", "tags", "drawn", "output_hash", "at"]
        return pd.DataFrame(map(attrgetter(*names), found), columns=names)

    def _blocks(self) -> list[Block]:
        """The first cards as a table, with no more in it than the widget would show."""
        titles: list[str] = []
        keys, rows = self._keys(self._view), []
        for key in keys[:STATIC_ROWS]:
            item = self._item(key, self._view)
            titles, row = [], [item["id"], _line(item["input"])]
            for side in item["sides"]:
                row.append(clip(side["error"]) or _line(side["output"]))
                titles.append(side["title"])
                if not self._start["setup"]["blind"]:
                    row.append(clip(", ".join(f"{score['metric']}: {score['text']}" for score in side["scores"])))
                    titles.append(f"{side['title']}'s scores")
            rows.append([*row, ", ".join(item["marks"]["slots"].values())])
        more = f"These are {len(rows)} of {len(keys):,}. Run this cell in Jupyter to read and label them all."
        columns = ["case", "input", *titles, "label"]
        return [*self._heading(), *([Table(columns, rows, prose=columns[1:-1], more=more)] if rows else [])]


def _line(blocks: list[Json]) -> str:
    return clip(" ".join((f"{b['name']}: " if b.get("name") else "") + "".join(b["parts"]) for b in blocks))
