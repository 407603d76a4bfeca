# yaml-language-server: $schema=../spec/alerts.schema.json
# These are the defaults. `python -m bench.alerts` measures them.
enabled: true
consecutive_failures: 3
pass_rate_drop: 0.2
latency_rise: 0.25
latency_floor_seconds: 0.5
cost_rise: 0.25
chance: 0.015
