"""Eleven weeks of nightly runs of the support bot, while its knowledge base grows. The dates are simulated.

The runs are real: each night's bot answers every case, and is graded. To fill a store: python support_history.py FOLDER
"""

import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from support_bot import DAYS, HERE, bot_on_day, read_articles

import evalkit as ek
from evalkit.analysis.trends.series import SIMULATED
from evalkit.engine.progress import Progress
from evalkit.store.folder import open_store
from evalkit.workflows.running import Options, run_job

SUITE = "support-simulated"


def with_answer_cache(bot):
    """The bot as it would be deployed: it remembers its answers until the knowledge base changes."""
    answers = {}

    def support_bot(question):
        if question in answers:
            return replace(answers[question], cached=True)
        answers[question] = bot(question)
        return answers[question]

    return support_bot


def simulate(store, days=DAYS):
    """Fill `store` with a run for each of the nights that end today, unless it has them, and return their history."""
    store = open_store(store)
    made = [run for run in store.infos() if run.suite == SUITE]
    first = made[0].started_at if made else datetime.now(UTC).replace(hour=0, minute=0, second=0) - timedelta(days - 1)
    cases, graders = ek.load(HERE / "support.jsonl"), [ek.contains(), ek.excludes()]
    changes = {article["day"] for article in read_articles("later_articles.jsonl")}
    bot, progress = None, Progress("simulated nights", max(0, days - len(made)))
    for day in range(len(made), days):
        if bot is None or day in changes:
            bot = with_answer_cache(bot_on_day(day))
        header = {"name": f"simulated-night-{day + 1}", "suite": SUITE, "notices": [SIMULATED]}
        job = run_job(store, cases, bot, graders, Options(concurrency=1, progress=False), **header)
        night = {"started_at": first + timedelta(day), "triggered_by": "schedule"}
        job.info = replace(job.info, **night, commit_sha=None, branch=None, dirty=None)
        job.run()
        progress.advance()
    progress.close()
    return ek.history(SUITE, store=store)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Name a folder for the store: python support_history.py FOLDER")
    print(simulate(sys.argv[1]))
