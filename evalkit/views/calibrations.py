"""Presents agreement, calibrations, tuned pass marks, rankings of judges and probes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from evalkit.analysis.calibration.standing import NOT_CALIBRATED, Corrected, Standing
from evalkit.analysis.findings import count
from evalkit.views.blocks import Banner, Block, Cell, Heading, Table, Text, clip, dollars, number, percent, rest_in

if TYPE_CHECKING:
    from evalkit.analysis.calibration.concordance import Among, Figures, Judged
    from evalkit.analysis.calibration.tuning import Tuned
    from evalkit.workflows.calibrating import Rank
    from evalkit.workflows.probing import Probed, Stability

TONES = {"trusted": "good", "not trusted": "bad"}
MOST_ROWS, MOST_CLASSES = 40, 12
GIVE_THE_JUDGE = "Give the judge as judge= (--grader), and it grades other runs' labelled outputs too."


def _verdict(verdict: str) -> Cell:
    return Cell(verdict, tone=TONES.get(verdict, "warn"))


def _ranged(value: float | None, interval: Sequence[float] | None, sign: str = "") -> Cell:
    return Cell(number(value, sign), f"[{interval[0]:.2f}, {interval[1]:.2f}]" if interval else "")


def _rate(value: float | None, interval: Sequence[float] | None) -> Cell:
    if value is None or not interval:
        return Cell(percent(value))
    low, high = interval
    return Cell(percent(value), f"[{low * 100:.0f}, {high * 100:.0f}]", bar=(value, low, high))


def _kappa(found: Figures) -> Cell:
    return Cell("undefined") if found.n and found.kappa is None else _ranged(found.kappa, found.kappa_interval)


def _figure_cells(found: Figures) -> dict[str, Any]:
    cells = {"n": f"{found.n:,}", "agreement": percent(found.agreement), "kappa": _kappa(found)}
    if found.binary and (found.false_pass_rate, found.false_fail_rate) != (None, None):
        cells |= {"false passes": percent(found.false_pass_rate), "false fails": percent(found.false_fail_rate)}
    return cells


def _keyed(first: str, rows: dict[str, dict[str, Any]], title: str = "", **options: Any) -> Table:
    columns = max((list(row) for row in rows.values()), key=len)
    cells = [[clip(name, 60), *(row.get(column, "–") for column in columns)] for name, row in rows.items()]
    return Table([first, *columns], cells, title, **options)


def _by_category(judged: Judged) -> list[Block]:
    worst = sorted(judged.categories, key=lambda name: judged.categories[name].agreement or 0)[:MOST_ROWS]
    parts = {name: judged.categories[name] for name in sorted(worst)}
    parts["all " if "all" in parts else "all"] = judged.figures
    more = f"These {MOST_ROWS} agree least; {{}} has all." if len(judged.categories) > MOST_ROWS else ""
    rows = {name: _figure_cells(found) for name, found in parts.items()}
    for name, found in parts.items() if judged.figures.precision is not None else ():
        rows[name] |= {"precision": percent(found.precision), "recall": percent(found.recall)}
    blocks: list[Block] = [rest_in(_keyed("category", rows, "Agreement", total=len(rows) > 1), more, ".categories")]
    scaled = {
        name: {
            "n": f"{scale.n:,}",
            "weighted kappa": number(scale.weighted_kappa),
            "Spearman": number(scale.spearman),
            "Kendall": number(scale.kendall),
            "mean bias": _ranged(scale.bias, scale.bias_interval, "+"),
        }
        for name, found in parts.items()
        if (scale := found.scale)
    }
    if scaled:
        more = "Bias is the judge's score minus the people's."
        blocks.append(_keyed("category", scaled, "On the scale", total=len(scaled) > 1, more=more))
    return blocks


def _confusion(found: Figures, names: Sequence[str]) -> list[Block]:
    if len(names) != 2 or not found.n or len(found.classes) > MOST_CLASSES:
        return []
    rows = [
        [f"{clip(names[0], 30)}: {clip(str(name), 30)}"]
        + [Cell(f"{n:,}", tone="muted" if not n else "bad" if i != j else None) for j, n in enumerate(row)]
        for i, (name, row) in enumerate(zip(found.classes, found.table, strict=True))
    ]
    more = "False passes are a share of the second row, and false fails of the first." if found.binary else ""
    columns = ["", *(f"{clip(names[1], 30)}: {clip(str(name), 30)}" for name in found.classes)]
    return [Table(columns, rows, "Confusion", more=more)]


def _among(among: Among, title: str, ceiling: bool) -> list[Block]:
    level = "ordinal" if "ordinal" in among.alphas else "nominal"
    rows: list[Any] = [
        [f"{clip(a, 30)} and {clip(b, 30)}", f"{n:,}", number(kappa)] for a, b, n, kappa in among.pairs[:MOST_ROWS]
    ]
    rows.append(["all", f"{among.n:,}", Cell(number(among.fleiss_kappa), "Fleiss")])
    more = f"Krippendorff's alpha ({level}) is {number(among.alphas[level])}."
    if ceiling and among.fleiss_kappa is not None:
        more += f" People's own kappa, {number(among.fleiss_kappa)}, is about the most to expect of a judge."
    return [Table(["raters", "n", "kappa"], rows, title, total=True, more=more)]


def _banner(judged: Judged) -> list[Block]:
    verdict, _, why = judged.sentence.partition(": ")
    return [Banner(verdict, TONES.get(judged.verdict, "warn")), Text(why[0].upper() + why[1:])]


def agreement_blocks(judged: Judged, names: Sequence[str], ties: int) -> list[Block]:
    title = " against ".join(names[::-1]) if len(names) == 2 else f"Agreement of {len(names)} raters"
    blocks = [Heading(clip(title)), *_banner(judged), *_by_category(judged), *_confusion(judged.figures, names)]
    if judged.among and len(names) > 2:
        blocks += _among(judged.among, "Between raters", ceiling=False)
    if ties:
        tied = f"No majority on {count(ties, 'item')}"
        blocks.append(Text(f"{tied}: see .ties.", "muted", in_report=f"{tied}."))
    return blocks + [Text(note, "muted") for note in judged.notes]


def _guess(corrected: Corrected) -> str:
    which = corrected.guessed
    return f"None of the judge's {which} is labelled, so half are taken to pass." if which else ""


def _disputes(title: str, table: dict[str, list[Any]], total: int, attribute: str, scaled: bool) -> list[Block]:
    def text(name: str, row: int) -> str:
        return clip(table[name][row], 140)

    def verdict(row: int) -> str:
        said, score = table["judge"][row] or "–", table["score"][row]
        if scaled and said in ("pass", "fail"):
            said += f" ({score:.3g})"
        return f"{said}:" if table["reason"][row] else said

    rows = [
        [
            clip(case_id, 40),
            text("input", row),
            text("output", row),
            Cell(verdict(row), text("reason", row)),
            Cell(table["people"][row] or text("labels", row), text("note", row)),
        ]
        for row, case_id in enumerate(table["id"])
    ]
    more = f"{total - len(rows):,} more are in {{}}." if total > len(rows) else ""
    columns = ["case", "input", "output", "judge", "label"]
    return [rest_in(Table(columns, rows, title, columns[1:]), more, f".{attribute}")] if rows else []


def calibration_blocks(
    heading: Heading, who: str, judged: Judged, corrected: Corrected | None, disputes: dict[str, tuple[Any, int]]
) -> list[Block]:
    scaled = any(score not in (0, 1) for table, _ in disputes.values() for score in table["score"])
    blocks: list[Block] = [heading, *_banner(judged)]
    if corrected:
        own = Cell(percent(corrected.uncorrected), f"of {count(corrected.outputs, 'output')}")
        row = [own, _rate(corrected.value, (corrected.low, corrected.high)), f"{corrected.n:,}"]
        columns = ["the judge's pass rate", "corrected for its errors", "random labels"]
        blocks.append(Table(columns, [row], "Pass rate", more=_guess(corrected)))
    blocks += _by_category(judged) + _confusion(judged.figures, [who, "judge"])
    blocks += _among(judged.among, "Between people", ceiling=True) if judged.among else []
    blocks += _disputes("Disagreements", *disputes["disagreements"], "disagreements", scaled)
    blocks += _disputes("Unresolved ties", *disputes["ties"], "ties", scaled)
    return blocks + [Text(note, "muted", in_report="" if note == GIVE_THE_JUDGE else None) for note in judged.notes]


def standing_blocks(standings: list[Standing]) -> list[Block]:
    """A scoreboard's word on its judges: a line for those that nobody has checked, and a row for each other."""
    rows: dict[str, dict[str, Any]] = {}
    for judge in (judge for judge in standings if judge.verdict != NOT_CALIBRATED):
        more = f"(about {judge.labels_needed:,} more)" if judge.labels_needed else ""
        row = {"calibration": Cell(judge.verdict, more, TONES.get(judge.verdict, "warn")), "labels": f"{judge.n:,}"}
        rows[judge.metric] = row | {"kappa": _ranged(judge.kappa, judge.kappa_interval)}
        if rate := judge.corrected:
            corrected = _rate(rate.value, (rate.low, rate.high))
            rows[judge.metric] |= {"its pass rate": percent(rate.uncorrected), "corrected": corrected}
    guesses = " ".join(f"{s.metric}: {_guess(s.corrected)}" for s in standings if s.corrected and s.corrected.guessed)
    blocks: list[Block] = [_keyed("judge", rows, more=guesses)] if rows else []
    cures = {
        False: "Label about 50 outputs to learn how far to trust the scores.",
        True: "The judge is newer than the labels; calibrate checks it against them.",
    }
    for lapsed, cure in cures.items():
        if names := [s.metric for s in standings if s.verdict == NOT_CALIBRATED and s.lapsed == lapsed]:
            blocks.append(Text(f"Not calibrated: {', '.join(names)}. {cure}", "warn"))
    return blocks


def tuning_blocks(tuned: Tuned) -> list[Block]:
    before, after = tuned.before, tuned.after
    if tuned.pass_at == tuned.current:
        banner = Banner(f"Keep the pass mark at {tuned.pass_at:g}.", note="No other does better.")
    elif (after.kappa or 0) > (before.kappa or 0):
        gain = f"On the held-out labels it raises kappa from {number(before.kappa)} to {number(after.kappa)}."
        banner = Banner(f"Set pass_at={tuned.pass_at:g}.", "good", gain)
    else:
        why = f"{tuned.pass_at:g} is best on the tuning labels, but no better on the held-out ones."
        banner = Banner("Keep the pass mark.", "warn", why)
    current = "current" if tuned.current is None else f"{tuned.current:g} (current)"
    marks = {current: before} | ({f"{tuned.pass_at:g} (tuned)": after} if tuned.pass_at != tuned.current else {})
    rows = {name: _figure_cells(found) | {"verdict": _verdict(found.verdict)} for name, found in marks.items()}
    more = f"The mark was chosen on {count(tuned.n, 'label')}. These figures are from the other {after.n:,}."
    return [Heading(f"Pass mark of {tuned.metric}"), banner, _keyed("pass mark", rows, more=more)]


def ranking_blocks(metric: str, ranks: list[Rank]) -> list[Block]:
    rows = {}
    for rank in ranks:
        row = _figure_cells(rank.figures) | {"verdict": _verdict(rank.figures.verdict)}
        del row["n"]
        if rank.unscored:
            row["agreement"] = Cell(percent(rank.figures.agreement), f"{rank.unscored:,} unscored")
        gap = "–" if rank.p_value is None else "worse" if rank.p_value < 0.05 else "within noise"
        rows[rank.name] = row | {"cost of 1,000": dollars(rank.cost_per_1000), "vs first": gap}
    more = f"None of these {ranks[0].figures.n:,} labels tuned a judge. The best of many is a little lucky."
    return [Heading(f"Judges of {metric}, on the same labels"), _keyed("judge", rows, more=more)]


def _stable_row(name: str, found: Stability | None, absent: str) -> list[Any]:
    if found is None:
        return [name, "–", "–", Cell(absent, tone="muted")]
    parts = [f"{n:,} {what}" for what, n in (("now pass", found.to_pass), ("now fail", found.to_fail)) if n]
    if found.changed and not parts:
        parts.append(f"{len(found.changed):,} changed")
    if found.shift:
        parts.append(f"mean score {number(found.shift, '+')}")
    if found.unscored:
        parts.append(f"{found.unscored:,} unscored")
    moved = Cell(", ".join(parts) or "nothing", tone="warn" if found.changed else None)
    return [name, f"{found.n:,}", _rate(found.same, found.interval), moved]


def probe_blocks(probed: Probed) -> list[Block]:
    blocks: list[Block] = [Heading(f"Probes of {probed.metric.name}", probed.metric.model or "")]
    if probed.repeat:
        order = "with the two answers swapped" if probed.paired else "with criteria and passages in reverse"
        rows = [
            _stable_row("asked again", probed.repeat, ""),
            _stable_row(order, probed.order, "nothing to reorder; against= swaps two runs' answers"),
            _stable_row("with the answer padded", probed.padding, "the outputs are not text"),
        ]
        blocks.append(Table(["probe", "n", "same verdict", "what changed"], rows))
    if not (length := probed.length):
        return [*blocks, Text("To learn whether length predicts its errors, label some outputs at random.", "muted")]
    tone: str | None = "warn"
    # Two tests, so each is held to half of the usual 5%.
    if length.correlation and length.p_value is not None and length.p_value < 0.025:
        words = f"It favours {'long' if length.correlation > 0 else 'short'} answers more than the labels do"
    elif length.error_correlation and length.error_p_value is not None and length.error_p_value < 0.025:
        words = f"It errs more on {'long' if length.error_correlation > 0 else 'short'} answers"
    else:
        words, tone = "Nothing shows that length predicts its errors", None
    rates = f"it is wrong on {percent(length.errors_short)} of those up to {length.median:,.0f} characters"
    if length.errors_long is not None:
        rates += f", and on {percent(length.errors_long)} of longer ones"
    return [*blocks, Text(f"{words}: of {count(length.n, 'labelled output')}, {rates}.", tone)]
