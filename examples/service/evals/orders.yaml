candidates:
  - id: api
    agent: http
    start: [uvicorn, "app:app", --port, "{{ port }}"]
    url: "http://127.0.0.1:{{ port }}/chat"
    ready: /health
    body: {thread: "{{ session }}", message: "{{ prompt }}"}
    env: [ORDERS_URL]
    model: openai/gpt-5.6-luna

scenarios:
  - id: status
    prompt: Where is order 17?
    expect:
      - tool_called: get_order
      - contains: shipped

  - id: follow-up
    steps:
      - say: Where is order 17?
      - say: When will it arrive?
    expect:
      - contains: Friday
