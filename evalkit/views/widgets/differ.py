"""The widget that shows two runs' outputs side by side."""

from __future__ import annotations

from collections import Counter

from evalkit.analysis.differences import Diff, Pair
from evalkit.analysis.opinions import NO_ANSWER
from evalkit.analysis.tallies import Tally
from evalkit.records import digest
from evalkit.stats.intervals import TOLERANCE
from evalkit.store.folder import Store
from evalkit.store.labels import Label, standing
from evalkit.store.tables import Row
from evalkit.views.blocks import Block, Heading
from evalkit.views.widgets.content import compared, laid_out
from evalkit.views.widgets.deck import OVERALL, PREFERENCE, Deck, Json, Key, View, case_parts, pane, trial_of
from evalkit.views.widgets.labeller import Finder
from evalkit.workflows.labelling import Scheme, shuffled

SHOWS = {"broke": ("broke",), "fixed": ("fixed",), "changed": ("broke", "fixed", "changed")}
SHOWS["all"] = (*SHOWS["changed"], "same")
STOCK = 5  # the cases that one answer must serve to be remarked on
SIDES = ("left", "right")
_OUTCOMES = {1.0: "better", 0.5: "tie", 0.0: "worse"}


def _telling(case: Tally, verdict: bool | None) -> int:
    """Which of a case's trials shows how it moved."""
    return case.verdicts.index(verdict) if verdict is not None and verdict in case.verdicts else 0


class DiffBrowser(Deck):
    """Two runs side by side, regressions first. `.labels` has what was saved."""

    def __init__(self, store: Store, diff: Diff, view: View, annotator: str | None, blind: bool) -> None:
        self._diff, self._blind, self._runs = diff, blind, (diff.baseline, diff.candidate)
        self._finder = Finder(*self._runs)
        self._given = [
            Counter(case.hashes[0] for case in run.values() if case.hashes) for run in (diff.before, diff.after)
        ]
        filters = self._finder.options(view, list(SHOWS), diff.rulers.alike)
        old, new = (run.info for run in self._runs)
        self._title = "Blind comparison" if blind else f"{old.name} → {new.name}"
        about = "sides and order are shuffled" if blind else f"{len(diff.broke):,} broke, {len(diff.fixed):,} fixed"
        setup = {"title": self._title, "about": about, "filters": filters, "blind": blind, "kind": "preference"}
        super().__init__(store, annotator, [old.outputs_id, new.outputs_id, blind], view, **setup)

    def _move(self, case_id: str, metric: str = "") -> str:
        """By one metric, a case broke if its score got worse."""
        pair: Pair | None = self._diff.pairs.get(case_id)
        if pair is None or not metric:
            return pair.move if pair else "changed"
        was, now = pair.values(metric)
        if was is None or now is None or abs(now - was) < TOLERANCE:
            return "changed" if (was is None) != (now is None) else "same"
        return "broke" if (now > was) == self._diff.candidate.info.metrics[metric].lower_is_better else "fixed"

    def _order(self, view: View) -> list[Key]:
        keeps, before, after = self._finder.keeps(view), self._diff.before, self._diff.after
        moves: dict[str, list[str]] = {move: [] for move in SHOWS[view["show"]]}
        for case_id, case in after.items():
            if case.hashes and case_id in before and keeps(case_id):
                moves.get(self._move(case_id, view["metric"]), []).append(case_id)
        keys: dict[str, Key] = {}
        for move, ids in moves.items():
            was, now = {"broke": (True, False), "fixed": (False, True)}.get(move, (None, None))
            keys |= {i: (i, _telling(before[i], was), _telling(after[i], now)) for i in ids}
        order = shuffled(list(keys), self._diff.candidate.info.outputs_id) if self._blind else keys
        return [keys[case_id] for case_id in order]

    def _places(self, key: Key) -> tuple[int, int]:
        """Which run is on the left and on the right. It is the same after a restart, and differs between people."""
        seed = [self.annotator, key[0], *(run.info.outputs_id for run in self._runs)]
        return (1, 0) if self._blind and int(digest(seed), 16) % 2 else (0, 1)

    def _trials(self, key: Key) -> list[tuple[Row, list[Row]]]:
        """The baseline's and the candidate's. An unfinished run may lack some trials, so the key counts rows."""
        numbers = (run.rows(key[0])[0][row]["trial"] for run, row in zip(self._runs, key[1:], strict=True))
        return [trial_of(run, key[0], trial) for run, trial in zip(self._runs, numbers, strict=True)]

    def _card(self, key: Key, view: View, done: bool) -> Json:
        trials, places, hidden = self._trials(key), self._places(key), self._blind and not done
        left, right = (trials[place][0] for place in places)
        *outputs, remark = compared(left["output"], right["output"])
        sides: list[Json] = []
        for place, name, output in zip(places, SIDES, outputs, strict=True):
            title = name if self._blind else ("baseline", "candidate")[place]
            sides.append(pane(self._runs[place], *trials[place], hidden=hidden) | {"title": title, "output": output})
            # One stock reply, such as a refusal, often explains hundreds of regressions.
            if not hidden and (given := self._given[place][trials[place][0]["output_hash"] or ""]) >= STOCK:
                sides[-1]["remark"] = f"This run gave this answer to {given:,} cases."
        card: Json = case_parts(trials[1][0]) | {"sides": sides, "remark": remark}
        for part, column, passages in (("input", "input", False), ("context", "context", True)):
            if left[column] != right[column]:
                card[part] = []
                for side, row in zip(sides, (left, right), strict=True):
                    card[part] += [{"kind": "prose", "name": side["title"], "parts": []}]
                    card[part] += laid_out(row[column], passages=passages)
        if key[0] not in self._diff.pairs:
            card["remark"] = "the case was edited between the runs"
        return card if hidden else card | {"move": self._move(key[0], view["metric"])}

    def _subjects(self, key: Key, view: View) -> dict[str, Label]:
        rows = [row for row, _ in self._trials(key)]
        old, new = (row["output_hash"] or NO_ANSWER for row in rows)
        subjects = {"label": self._blank(self._runs[1], rows[1] | {"output_hash": new}, PREFERENCE, other_hash=old)}
        for side, place in zip(SIDES, self._places(key), strict=True):
            if rows[place]["output_hash"]:
                subjects[side] = self._blank(self._runs[place], rows[place], view["metric"] or OVERALL)
        return subjects

    def _points(self, key: Key) -> dict[str, float]:
        """What each button gives the candidate."""
        return dict(zip(SIDES, map(float, self._places(key)), strict=True)) | {"tie": 0.5}

    def _judgement(self, key: Key, slot: str, action: Json) -> Json:
        if slot in SIDES:
            return Scheme().read(action["choice"])
        value = self._points(key)[action["choice"]]
        return {"kind": "preference", "value": value, "label": _OUTCOMES[value]}

    def _choice(self, key: Key, slot: str, history: list[Label]) -> str | None:
        label = standing(history)
        if slot in SIDES:
            return label.label if label.kind == "verdict" else None
        return next(choice for choice, value in self._points(key).items() if value == label.value)

    def _heading(self) -> list[Block]:
        return [Heading(self._title, self._start["setup"]["about"])]
