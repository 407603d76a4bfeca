# yaml-language-server: $schema=../../spec/suite.schema.json
description: Four real coding agents, for the chaos lane. See docs/guides/chaos.md.
candidates:
  - {id: codex, agent: codex, model: openai/gpt-5-mini}
  - {id: claude-code, agent: claude-code, model: anthropic/claude-sonnet-4-6}
  - {id: opencode, agent: opencode, model: openai/gpt-5-mini}
  - {id: pi, agent: pi, model: openai/gpt-5-mini}
scenarios:
  - id: note
    prompt: Add the line hi to notes.txt.
    timeout: 600
    script:
      - shell: echo hi >> notes.txt
      - say: The line is added.
    expect:
      - equals: The line is added.
      - command: {run: [sh, -c, 'test "$(cat notes.txt)" = hi']}
  - id: release
    description: For interaction_timeout, which needs a question.
    timeout: 600
    tools:
      - {name: ask, parameters: {text: string}, raises: question}
    steps:
      - say: Ask me which version to release.
      - answer: Version 2.
    script:
      - call: {ask: {text: 'Which version?'}}
      - say: I have asked.
      - say: Version 2 it is.
    expect:
      - equals: Version 2 it is.
