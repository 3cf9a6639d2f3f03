"""The sentence that opens a report, and the caveats under it."""

from collections import Counter
from dataclasses import replace

from evalkit.analysis.calibration.standing import Standing
from evalkit.analysis.differences import PASS_RATE, Diff
from evalkit.analysis.findings import Finding, count, some
from evalkit.analysis.scoreboard import Scoreboard
from evalkit.analysis.trends.alarms import Alert
from evalkit.analysis.trends.timeline import Timeline
from evalkit.views.blocks import Banner, Text, percent
from evalkit.views.trends.tables import TONES

MOST_CAVEATS = 4
STATES = {"confirmed": "confirmed", "dismissed": "dismissed as noise", "waived": "waived"}
_SUSPECTS = ("broke", "count", "drop")  # the gate's rules on what got worse, which is the verdict's own subject


def run_verdict(name: str, board: Scoreboard) -> Banner:
    rate = board.overall.rate
    if rate.value is None:
        return Banner(f"No case of {name} was passed or failed.", "warn")
    notes = [f"On similar cases, expect {percent(rate.low, 0)} to {percent(rate.high, 0)}."]
    if undecided := board.overall.cases - rate.n:
        notes.append(f"No verdict was reached on {count(undecided, 'other case')}.")
    graded = [group for group in board.groups if group.rate.n]
    weakest = min(graded, key=lambda group: group.rate.value or 0, default=board.overall)
    if weakest.rate.value != rate.value:
        notes.append(f"It is weakest in {weakest.name}, at {percent(weakest.rate.value)}.")
    return Banner(f"{name} passes {percent(rate.value)} of {count(rate.n, 'case')}.", None, " ".join(notes))


def comparison_verdict(diff: Diff, findings: list[Finding]) -> Banner:
    """What the scores say, unless the gate's `findings` have dismissed or waived all that got worse."""
    was, now = _names(diff)
    verdict = _on_the_pass_rate(diff, was, now)
    verdict = _with_note(verdict, _hit_hardest(diff))
    worse = [delta.metric for delta in diff.metrics.values() if delta.beyond_noise and delta.drop > 0]
    if worse and verdict.tone != "bad":
        verdict = Banner(f"{now} scores worse than {was} on {some(worse)}.", "bad", f"{verdict.text} {verdict.note}")

    settled = settled_findings(findings)
    if not settled:
        return verdict
    states = Counter(finding.state for finding in settled)
    outcome = ", ".join(f"{states[state]:,} {words}" for state, words in STATES.items() if states[state])
    if any(finding.effect == "regression" for finding in findings):
        verdict = _with_note(verdict, f"Of the gate's suspected regressions: {outcome}.")
        return replace(verdict, tone="bad") if states["confirmed"] else verdict
    text = f"The gate finds no regression from {was} to {now} that stands: {outcome}."
    tone = "warn" if states["waived"] or worse else "good"
    return Banner(text, tone, f"On the scores alone, {verdict.text} {verdict.note}".strip())


def settled_findings(findings: list[Finding]) -> list[Finding]:
    """The broken cases and falling means that further trials or a waiver have decided."""
    return [finding for finding in findings if finding.rule in ("broke", "drop") and finding.state in STATES]


def _names(diff: Diff) -> tuple[str, str]:
    old, new = diff.baseline.info, diff.candidate.info
    if old.name == new.name:
        return f"{old.name} ({old.id})", f"{new.name} ({new.id})"
    return old.name, new.name


def _with_note(banner: Banner, sentence: str) -> Banner:
    return replace(banner, note=f"{banner.note} {sentence}".strip())


def _on_the_pass_rate(diff: Diff, was: str, now: str) -> Banner:
    rate = diff.metrics[PASS_RATE]
    if not rate.n:
        return Banner(f"{now} and {was} share no case that the same graders passed or failed.", "warn")
    broke = count(len(diff.broke), "case") if diff.broke else "no case"
    fixed = f"{len(diff.fixed):,}"
    unmoved = round(rate.drop, 9) == 0
    move = "as before" if unmoved else f"{'down' if rate.drop > 0 else 'up'} from {percent(rate.baseline)}"
    passes = f"passes {percent(rate.candidate)} of {count(rate.n, 'shared case')}, {move}"

    if not rate.beyond_noise:
        note = f"It {passes}." if unmoved else f"It {passes}, which may be chance."
        tone = "bad" if diff.broke else "good"
        return Banner(f"{now} breaks {broke} that {was} passed, and fixes {fixed}.", tone, note)
    note = f"It breaks {broke} and fixes {fixed}."
    if rate.drop > 0:
        return Banner(f"{now} is worse than {was}: it {passes}.", "bad", note)
    return Banner(f"{now} is better overall than {was}: it {passes}.", "warn" if diff.broke else "good", note)


def _hit_hardest(diff: Diff) -> str:
    if not diff.broke or len(diff.categories) < 2:
        return ""
    most = max(category.broke for category in diff.categories)
    names = [category.category for category in diff.categories if category.broke == most]
    in_each = " in each" if len(names) > 1 else ""
    return f"Hit hardest: {some(names, 3)}, with {count(most, 'case')} broken{in_each}."


def trend_verdict(timeline: Timeline, alerts: list[Alert], category: str | None = None) -> Banner:
    """`alerts` are those that stand, gravest first."""
    timeline.trend()  # refuses a history in which no run counts
    suite, runs = timeline.series.key.suite, timeline.runs
    span = f"This covers {count(len(runs), 'run')}, up to {runs[-1].started_at:%Y-%m-%d}."
    if alerts:
        return Banner(f"{suite} has got worse: its {alerts[0].message}", TONES[alerts[0].level], span)
    subject = f"{category} in {suite}" if category else suite
    return Banner(f"No decline has raised an alert for {subject}.", "good", span)


def judge_verdict(metric: str, verdict: str, banner: Banner) -> Banner:
    """A calibration's own `banner`, as a sentence."""
    state = {"trusted": "can be trusted", "not trusted": "cannot be trusted"}.get(verdict, "needs more labels")
    return replace(banner, text=f"The judge of {metric} {state}.")


def doubts(findings: list[Finding], diff: Diff | None) -> list[Text]:
    """What weakens a verdict: a failed safety case, an unfinished run, a gap between the two runs."""
    weighty = [finding for finding in findings if finding.effect != "note" and finding.rule not in _SUSPECTS]
    facts = [_fact(finding, diff) for finding in weighty]
    if len(facts) > MOST_CAVEATS:
        facts = [*facts[:MOST_CAVEATS], f"And {len(facts) - MOST_CAVEATS:,} more like these."]
    return [Text(fact, "warn") for fact in facts]


def _fact(finding: Finding, diff: Diff | None) -> str:
    """A finding's message is one sentence and then its cure, which a report's reader cannot act on."""
    if finding.rule == "ruler" and diff:
        unlike = [*diff.rulers.changed, *diff.rulers.new, *diff.rulers.dropped]
        return f"The grading changed for {some(unlike)}: not compared."
    if finding.rule == "removed":  # its message quotes inputs, which have full stops of their own
        return f"Gone from the set: {count(len(finding.cases), 'case')} ({some(finding.cases)})."
    return finding.message.partition(". ")[0].removesuffix(".") + "."


def judge_doubts(judges: list[Standing]) -> list[Text]:
    unsure = [f"{judge.metric} ({judge.verdict})" for judge in judges if judge.verdict != "trusted"]
    return [Text(f"The judge is not known to agree with people on {', '.join(unsure)}.", "warn")] if unsure else []
