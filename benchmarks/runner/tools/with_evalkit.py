"""Nothing is switched off: the journal, the Parquet files and the judge's cache are all written."""

from job import CONCURRENCY, LOCAL, MODEL, shout

import evalkit as ek

cases = ek.load("cases.jsonl")
if LOCAL:
    run = ek.run(cases, shout, [ek.exact()])
else:
    run = ek.run(cases, ek.chat(MODEL), [ek.contains(), ek.judge("correctness", model=MODEL)], concurrency=CONCURRENCY)
print(round(run.pass_rate * len(cases)), "passed")
