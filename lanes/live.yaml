# yaml-language-server: $schema=../spec/lane.schema.json
# Forty executions a night. `evallanes run --lane live --plan` lists this week's.
suites: [evals/live/workflows.yaml]
max_cost_usd: 12
concurrency: 4
build: workflows-1
prompt_policy: defaults-1
schedule:
  slots:
    codex: {tier: strong, candidates: [codex]}
    claude-code: {tier: strong, candidates: [claude-code]}
    claude-acp: {tier: strong, candidates: [claude-acp]}
    opencode: {tier: inexpensive, candidates: [opencode-mini, opencode-haiku]}
    reference: {tier: inexpensive, candidates: [reference-mini, reference-nano]}
  repeats: {final-response: 3, rich-activity: 3, governed-interaction: 3, completion-robustness: 3}
# Tokens include cached input. The longest workflow makes ten calls, and each of Claude Code's has about 35,000 tokens.
budgets:
  codex: {seconds: 180, tokens: 300000, cost_usd: 0.80}
  claude-code: &strong {seconds: 180, tokens: 800000, cost_usd: 1.50}
  claude-acp: *strong
  opencode-mini: &inexpensive {seconds: 150, tokens: 200000, cost_usd: 0.20}
  opencode-haiku: *inexpensive
  reference-mini: *inexpensive
  reference-nano: *inexpensive
providers:
  anthropic: {requests_per_minute: 50}
