"""Print the table of docs/performance.md, and then each row's target. Name some parts to run only those."""

import argparse
import sys

import joblib

from benchmarks import (
    audit,
    bayes,
    command,
    expomf,
    feedback,
    impressions,
    large_logs,
    least_squares,
    log_loss,
    neural,
    scale,
    small,
)

PARTS = {
    "command": command.against_release,
    "quickstart": command.quickstart,
    "audit": audit.rows,
    "least_squares": least_squares.rows,
    "expomf": expomf.rows,
    "log_loss": log_loss.rows,
    "neural": neural.against_a_data_loader,
    "large_neural": neural.on_20_million_clicks,
    "bayes": bayes.rows,
    "dr": impressions.audit_rows,
    "evaluate": large_logs.evaluate_rows,
    "by_request": large_logs.by_request_rows,
    "advice": large_logs.advice_rows,
    "feedback": feedback.rows,
    "small": small.rows,
    "growth": scale.growth,
    "scale": scale.rows,
    "diagnosis": scale.diagnosis_rows,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
parser.add_argument("--cores", type=int, default=joblib.cpu_count())
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
print("| Work | Baseline | Ours | Result | Check |\n|---|---|---|---|---|")
rows = []
for name in arguments.parts or PARTS:
    for row in PARTS[name](arguments.cores):
        print(f"| {row.work} | {row.baseline} | {row.ours} | {row.result} | {row.check} |", flush=True)
        rows.append(row)
for row in rows:
    print(f"{'Met' if row.met else 'MISSED'}: {row.work}: {row.target}", file=sys.stderr)
