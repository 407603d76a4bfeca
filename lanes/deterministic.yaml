# yaml-language-server: $schema=../spec/lane.schema.json
# The other suites need keys or real agent programs, or are meant to fail.
suites: [evals/support.yaml, evals/streams.yaml, evals/workflows.yaml]
# Offline, every planned trial must be scored.
min_scored: 1
