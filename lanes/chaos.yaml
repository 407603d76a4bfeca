# yaml-language-server: $schema=../spec/lane.schema.json
# With no `faults`, all fourteen are injected.
suites: [evals/support.yaml]
min_scored: 1
