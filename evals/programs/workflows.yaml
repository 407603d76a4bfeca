# yaml-language-server: $schema=../../spec/suite.schema.json
description: The workflows on real programs. They need bubblewrap, and the folder of scripts/install-agents on PATH.
include: evallanes:workflows
candidates:
  - {id: codex, agent: codex, model: openai/gpt-5-mini, sandbox: bwrap}
  - {id: opencode, agent: opencode, model: openai/gpt-5-mini, sandbox: bwrap}
  - {id: claude-acp, agent: acp, command: [claude-agent-acp], model: anthropic/claude-sonnet-4-6, sandbox: bwrap}
