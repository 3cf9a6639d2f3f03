"""The front page of the site."""

from dataclasses import dataclass

from evalkit.analysis.trends.series import SIMULATED
from evalkit.store.results import RunInfo
from evalkit.views.blocks import Banner, percent
from evalkit.views.reports.page import fill
from evalkit.views.reports.privacy import scrubber


@dataclass
class TrendEntry:
    page: str
    series: str
    verdict: Banner


@dataclass
class RunEntry:
    page: str
    info: RunInfo
    comparisons: dict[str, str]  # by page: what the run is set against there


def index_page(trends: list[TrendEntry], runs: list[RunEntry], total: int) -> bytes:
    scrub = scrubber([])
    return fill("index.html", trends=scrub(trends), runs=scrub(runs), total=total, percent=percent, simulated=SIMULATED)
