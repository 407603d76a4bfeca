# Every suite in evals/ runs on these candidates. Offline, the scenario's script replaces the model.
candidates:
  - id: mini
    model: openai/gpt-5.6-luna
    system: You are a shop's support agent. Use the tools, and answer in one sentence.
  # A custom agent, as a function from the prompt to the answer:
  # - {id: mine, agent: python, function: my_package.agent:run, model: openai/gpt-5.6-luna}
  # A coding agent, which the workflows then install:
  # - {id: codex, agent: codex, model: openai/gpt-5.6-luna}
