"""The first screen: findings, then the table that matters most."""

from testbed.report import audit_text, diagnosis_text, model_text
from testbed.report.blocks import Finding, Table
from testbed.report.run import Run, problems


def findings(run: Run) -> list[Finding]:
    found = [Finding("Problem", text, "problem") for text in problems(run)]
    found += [Finding("Warning", text, "inconclusive") for text in model_text.model_warnings(run)]
    found += diagnosis_text.diagnosis_findings(run)
    if "diagnosis" in run.tables:
        return found
    if "audit" in run.tables:
        found += [*audit_text.verdict_findings(run, "audit"), *audit_text.tradeoff_findings(run)]
    if "metric_audit" in run.tables:
        found += audit_text.verdict_findings(run, "metric_audit")
    if "ranker_choice" in run.tables:
        found += audit_text.choice_findings(run)
    if "fits" in run.tables:
        found += model_text.model_findings(run)
    return found or [Finding("Nothing was compared", "add an `audit` or a `benchmark` section to the scenario.")]


def headline_tables(run: Run) -> list[Table]:
    tables = [audit_text.verdict_table(run, name) for name in ("audit", "metric_audit") if name in run.tables]
    if "diagnosis" in run.tables:
        return [diagnosis_text.diagnosis_table(run)]
    return tables or (list(model_text.score_tables(run, "all"))[:1] if "benchmark" in run.tables else [])
