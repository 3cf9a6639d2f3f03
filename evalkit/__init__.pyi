from .api.approvals import accept_case as accept_case, baselines as baselines
from .api.browsing import explore as explore
from .api.calibration import (
    Agreement as Agreement,
    Calibration as Calibration,
    agreement as agreement,
    calibrate as calibrate,
)
from .api.cases import (
    Dataset as Dataset,
    add_case as add_case,
    check_cases as check_cases,
    diff_cases as diff_cases,
    freeze_cases as freeze_cases,
    load as load,
    retire_case as retire_case,
    stale_cases as stale_cases,
)
from .api.comparisons import Comparison as Comparison, compare as compare
from .api.grids import Leaderboard as Leaderboard, matrix as matrix
from .api.judges import probe as probe, rank_judges as rank_judges
from .api.labelling import (
    add_labels as add_labels,
    export_labels as export_labels,
    failure_tags as failure_tags,
    label as label,
)
from .api.making import arun as arun, ingest as ingest, run as run
from .api.outcomes import Outcome as Outcome
from .api.preferences import Pairwise as Pairwise, pairwise as pairwise
from .api.projects import init as init, run_profile as run_profile
from .api.promptfoo import run_promptfoo as run_promptfoo
from .api.reports import report as report
from .api.runs import Run as Run, clear_cache as clear_cache, get as get, runs as runs, sql as sql
from .api.sites import view as view
from .api.teams import export as export, prune as prune
from .api.trends import History as History, alert as alert, history as history
from .api.verdicts import Verdict as Verdict
from .errors import EvalkitError as EvalkitError
from .graders import (
    contains as contains,
    contains_expected as contains_expected,
    exact as exact,
    excludes as excludes,
    faithfulness as faithfulness,
    fields as fields,
    grader as grader,
    json_schema as json_schema,
    judge as judge,
    max_cost as max_cost,
    max_latency as max_latency,
    numeric as numeric,
    panel as panel,
    regex as regex,
    similarity as similarity,
    tool_calls as tool_calls,
)
from .llm import Model as Model, model as model
from .records import Case as Case, Output as Output, Score as Score
from .targets import chat as chat, http as http, shell as shell

__version__: str
