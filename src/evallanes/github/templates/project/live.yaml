# The nightly run against real providers. API keys come from environment variables, never from this file.
max_cost_usd: 2
# min_pass_rate: 0.8  # Without it, the report says that no threshold is set, and the exit code is 0.
