"""Print each table, and refresh what docs/results.md keeps of it. Name some to get only those.

Repeat the command to resume.
"""

import argparse
import time
from functools import cache
from pathlib import Path

import testbed
from benchmarks import (
    advice_calibration,
    diagnosis_calibration,
    log_calibration,
    open_bandit,
    production_calibration,
    ranker_calibration,
    real_shares,
    sample_size,
    step_calibration,
    trainer_calibration,
    tuning,
)
from benchmarks.common import STORE
from benchmarks.results import markdown, scenarios

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/results.md"
# By table: its scenario, and what makes the table from that scenario's results.
FROM_SCENARIOS = {
    "regimes": ("regimes", scenarios.regimes),
    "taste_only": ("taste_only", scenarios.taste_only),
    "networks": ("networks", scenarios.networks),
    "coat_joint": ("coat_joint", scenarios.coat_ratings),
    "semi_synthetic": ("semi_synthetic", scenarios.semi_synthetic),
    "coat": ("coat", scenarios.coat),
    "coat_published": ("coat_published", scenarios.coat_published),
    "coat_sample": ("coat_sample", scenarios.coat),
    "coat_binary": ("coat_binary", scenarios.all_metrics),
    "kuairec": ("kuairec", scenarios.all_metrics),
    "real_relevance": ("real_relevance", scenarios.real_relevance),
    "likelihood_mf": ("likelihood_mf", scenarios.likelihood_mf),
    "feedback_repeats": ("feedback_repeats", scenarios.feedback_repeats),
    "feedback_details": ("feedback_repeats", scenarios.feedback_details),
}
CALIBRATIONS = {
    "sample_size": sample_size.markdown_table,
    "tuning": tuning.markdown_table,
    "step_calibration": step_calibration.markdown_table,
    "trainer_calibration": trainer_calibration.markdown_table,
    "log_calibration": log_calibration.markdown_table,
    "diagnosis_calibration": diagnosis_calibration.markdown_table,
    "ranker_calibration": ranker_calibration.markdown_table,
    "production_calibration": production_calibration.markdown_table,
    "open_bandit": open_bandit.markdown_table,
    "advice_calibration": advice_calibration.markdown_table,
}
ON_REAL_DATA = {"real_shares": real_shares.markdown_table}
TABLES = [*ON_REAL_DATA, *CALIBRATIONS, *FROM_SCENARIOS]


@cache
def results_of(scenario: str, data_dir: Path) -> object:
    options = {"out": STORE / scenario, "data_dir": data_dir, "overrides": {"report.settings": 1}}
    results = testbed.run(ROOT / f"scenarios/{scenario}.yaml", **options)
    if results.problems:
        raise testbed.FitError(f"{scenario}.yaml: {results.problems[0]}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(TABLES))
    parser.add_argument(
        "--data-dir", type=Path, default=Path("data"), help="holds coat/, kuairec/ and ml-latest-small/"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"no such table: {', '.join(unknown)}")
    failed = []
    for name in arguments.tables or TABLES:
        start = time.perf_counter()
        try:
            if name in CALIBRATIONS:
                text = CALIBRATIONS[name]()
            elif name in ON_REAL_DATA:
                text = ON_REAL_DATA[name](arguments.data_dir)
            else:
                scenario, make = FROM_SCENARIOS[name]
                text = make(results_of(scenario, arguments.data_dir))
        except (testbed.InputError, testbed.FitError) as error:
            failed.append(f"The table '{name}' is left as it was. {error}")
            continue
        print(f"{name}, in {time.perf_counter() - start:.0f} s\n{text}\n", flush=True)
        PAGE.write_text(markdown.with_table(PAGE.read_text("utf-8"), name, text), "utf-8")
    if failed:
        raise SystemExit("\n".join(failed))


if __name__ == "__main__":
    main()
