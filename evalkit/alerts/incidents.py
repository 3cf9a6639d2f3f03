"""One alert for each incident. The store's log says what is open and who was told, so what failed is sent later."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from evalkit.alerts.channels import Channel
from evalkit.alerts.messages import Message
from evalkit.alerts.troubles import BRANCH_GATE, Check, gate_check, schedule_check, series_checks, superseded
from evalkit.analysis.findings import Finding
from evalkit.analysis.trends.series import Series, all_series
from evalkit.records import digest
from evalkit.redaction import remember_environment
from evalkit.store.folder import Store
from evalkit.store.results import Results, now
from evalkit.workflows.config import Config
from evalkit.workflows.histories import timeline_of

LOG = "alerts"
UNWATCHED = "It is no longer watched."
BRANCH_DAYS = 7  # a merged or abandoned pull request never runs again, so nothing else would end its incident


@dataclass
class Incident:
    """`told` holds each channel with the level of what it was sent, or with `failed`."""

    id: str
    kind: str
    subject: str
    opened_at: datetime
    message: Message
    resolution: Message | None = None
    told: set[tuple[str, str]] = field(default_factory=set)

    @property
    def lapsed(self) -> bool:
        return self.kind == BRANCH_GATE and now() - self.opened_at > timedelta(BRANCH_DAYS)

    @property
    def is_open(self) -> bool:
        return not self.resolution and not self.lapsed

    def owed(self) -> list[str]:
        """The channels to tell. One that never heard of the incident is spared its end."""
        channels = ["PagerDuty", "Slack"] if self.message.level == "critical" else ["Slack"]
        heard = [name for name in channels if (name, self.message.level) in self.told]
        if not self.resolution:
            return [name for name in channels if name not in heard and not self.lapsed]
        # An event that seemed to fail may have arrived, and its page would stay open for ever.
        if ("PagerDuty", "failed") in self.told and "PagerDuty" not in heard:
            heard.insert(0, "PagerDuty")
        return [name for name in heard if (name, "resolved") not in self.told]


@dataclass
class Delivery:
    """`status` is sent, failed, not set up or dry run."""

    incident: str
    channel: str
    status: str
    message: Message
    detail: str = ""


@dataclass
class Round:
    """What one call did. `standing` are the open incidents that needed no new message."""

    deliveries: list[Delivery] = field(default_factory=list)
    standing: list[Message] = field(default_factory=list)
    watched: list[str] = field(default_factory=list)


class Watch:
    """In a dry run nothing is sent and nothing is recorded."""

    def __init__(self, store: Store, config: Config, dry_run: bool) -> None:
        self.store, self.config, self.dry_run = store, config, dry_run
        self.round = Round()
        self._incidents: dict[str, Incident] = {}
        self._expected: dict[str, datetime] = {}

    def run(self, suite: str | None, results: Results | None, findings: list[Finding] | None) -> Round:
        from filelock import FileLock

        remember_environment()
        # Two jobs that end together must not both find the incident new.
        with nullcontext() if self.dry_run else FileLock(self.store.root / "logs" / "alerts.lock"):
            for record in self.store.log(LOG):
                self._apply(record)
            experiment = results is not None and results.info.triggered_by != "schedule"
            checks = [] if experiment else list(self._scheduled(suite))
            if results and findings is not None:
                gate = gate_check(self.store, results, findings, self.config)
                graver = (c for c in checks if c.kind in ("critical", "unfinished") and c.subject == gate.subject)
                checks.append(replace(gate, quiet=any(check.trouble for check in graver)))
            if suite is None and not experiment:  # as when a profile is deleted
                gone = {(i.kind, i.subject) for i in self._incidents.values() if i.is_open}
                gone -= {(check.kind, check.subject) for check in checks}
                checks += [Check(*topic, None, UNWATCHED) for topic in gone if topic[0] not in ("gate", BRANCH_GATE)]
            for check in checks:
                self._update(check)
            self._deliver({(check.kind, check.subject) for check in checks})
        return self.round

    def _scheduled(self, suite: str | None) -> Iterator[Check]:
        infos = self.store.infos()
        schedules: dict[tuple[str, str | None], list[Series]] = defaultdict(list)
        for series in all_series(infos):
            if series.key.scheduled and suite in (None, series.key.suite) and (self.dry_run or not series.simulated):
                schedules[series.key.suite, series.key.profile].append(series)
        hours = {name: profile.every_hours for name, profile in self.config.profiles.items() if profile.every_hours}
        for (name, profile), members in schedules.items():
            runs = [run for series in members for run in series.attempts]
            for series in members:
                if superseded(series, runs):
                    for kind in ("critical", "warning", "unfinished", "gate"):
                        yield Check(kind, str(series.key), None, UNWATCHED)
                    continue
                self.round.watched.append(str(series.key))
                yield from series_checks(self.store, timeline_of(self.store, series, infos, self.config), self.config)
            if profile not in hours:
                starts = sorted(run.started_at for run in runs)
                yield schedule_check(f"the {profile or 'scheduled'} check of {name}", starts, None)
        for profile, every in hours.items():
            starts = [run.started_at for run in infos if run.profile == profile and run.triggered_by == "schedule"]
            if not starts and profile not in self._expected:  # one that has never run is late from now on
                self._record(event="expected", profile=profile)
            yield schedule_check(f"profile {profile}", starts or [self._expected[profile]], every)

    def _update(self, check: Check) -> None:
        past = [i for i in self._incidents.values() if (i.kind, i.subject) == (check.kind, check.subject)]
        current = past[-1] if past and past[-1].is_open else None
        if check.trouble is None:
            if current:
                self._record(event="resolved", id=current.id, text=check.all_clear)
        elif current is None and not check.quiet:
            # The id is PagerDuty's key. It comes out the same if this record is lost, and differs between projects.
            oldest = [entry.id for entry in self.store.entries()[:1]]
            fields = {"id": digest([check.kind, check.subject, len(past), oldest]), "kind": check.kind}
            self._record(event="opened", **fields, subject=check.subject, message=vars(check.trouble()))
        elif current and current.owed():
            current.message = check.trouble()  # a late message tells how things stand now

    def _record(self, **record: Any) -> None:
        record["at"] = now().isoformat(timespec="microseconds")
        if not self.dry_run:
            self.store.append(LOG, [record])
        self._apply(record)

    def _apply(self, record: dict[str, Any]) -> None:
        at = datetime.fromisoformat(record["at"])
        if record["event"] == "expected":
            self._expected[record["profile"]] = at
        elif record["event"] == "opened":
            opened = Incident(record["id"], record["kind"], record["subject"], at, Message(**record["message"]))
            self._incidents.setdefault(opened.id, opened)
        elif incident := self._incidents.get(record["id"]):
            if record["event"] == "resolved":
                incident.resolution = Message("resolved", incident.message.title, record["text"])
            else:
                incident.told.add((record["channel"], record["level"]))

    def _deliver(self, checked: set[tuple[str, str]]) -> None:
        settings = self.config.alerts
        variables = {"Slack": settings.slack_webhook_env, "PagerDuty": settings.pagerduty_key_env}
        channels = {
            name: Channel(secret, settings.pagerduty_url if name == "PagerDuty" else None)
            for name, variable in variables.items()
            if (secret := os.environ.get(variable, "").strip())
        }
        for incident in self._incidents.values():
            retry = incident.resolution or any(level == "failed" for _, level in incident.told)
            if not retry and (incident.kind, incident.subject) not in checked:
                continue  # setting up Slack must not bring a flood of old news
            if (incident.kind, incident.subject) in checked and incident.is_open and not incident.owed():
                self.round.standing.append(incident.message)
            message = replace(incident.resolution or incident.message, link=settings.dashboard_url)
            for name in incident.owed():
                unset = "" if name in channels else f"{variables[name]} is not set"
                if self.dry_run or unset:
                    status, detail = "dry run" if self.dry_run else "not set up", unset
                elif failure := channels[name].send(message, incident.id):
                    status, detail = "failed", failure
                    self._record(event="told", id=incident.id, channel=name, level="failed")
                else:
                    status, detail = "sent", ""
                    self._record(event="told", id=incident.id, channel=name, level=message.level)
                self.round.deliveries.append(Delivery(incident.id, name, status, message, detail))
