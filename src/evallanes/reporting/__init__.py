"""Renders results as HTML pages, Markdown, JUnit XML, CSV and terminal text.

Every format of a run reads `view_model.ReportViewModel`. To add a report column, add one entry:

- per candidate (terminal, summary.md and the run page): `candidate_summary.CandidateSummary.format_metrics`;
- per trial, in trials.csv: `csv_export._build_columns`;
- per attempt, on the scenario pages: `html.attempt_table.AttemptTableRenderer._select_columns`;
- per run (history.html and `evallanes runs`): `history._COLUMNS`.
"""
