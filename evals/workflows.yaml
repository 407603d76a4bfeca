# yaml-language-server: $schema=../spec/suite.schema.json
description: The twelve workflows that come with the package, on the reference agent.
include: evallanes:workflows
candidates:
  - {id: reference, agent: acp, command: [evallanes:reference], model: openai/gpt-5.4-mini, sandbox: none}
