# yaml-language-server: $schema=../../spec/suite.schema.json
description: The twelve workflows on real agent programs and models. lanes/live.yaml samples them.
include: evallanes:workflows
candidates:
  - {id: codex, agent: codex, model: openai/gpt-5.4, effort: medium}
  - {id: claude-code, agent: claude-code, model: anthropic/claude-sonnet-4-6}
  - {id: claude-acp, agent: acp, command: [claude-agent-acp], model: anthropic/claude-sonnet-4-6}
  - {id: opencode-mini, agent: opencode, model: openai/gpt-5.6-luna}
  - {id: opencode-haiku, agent: opencode, model: anthropic/claude-haiku-4-5}
  - {id: reference-mini, agent: acp, command: [evallanes:reference], model: openai/gpt-5.4-mini}
  - {id: reference-nano, agent: acp, command: [evallanes:reference], model: openai/gpt-5.4-nano}
