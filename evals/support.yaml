# yaml-language-server: $schema=../spec/suite.schema.json
candidates:
  - id: mini
    model: openai/gpt-5.6-luna
    system: You are a shop's support agent. Use the tools, and answer in one sentence.
  - id: haiku
    model: anthropic/claude-haiku-4-5
    system: You are a shop's support agent. Use the tools, and answer in one sentence.
    stream: true
scenarios:
  - id: refund
    prompt: Order 17 arrived broken. Refund it if it was delivered.
    tools:
      - &look_up {name: look_up, description: Look up an order, parameters: {order: integer}, returns: {status: delivered}}
      - &refund {name: refund, description: Refund an order, parameters: {order: integer}, returns: {ok: true}}
    script:
      - call: {look_up: {order: 17}}
      - call: {refund: {order: 17}}
      - say: Order 17 is refunded.
    expect:
      - tool_order: [look_up, refund]
      - tool_called: {name: refund, with: {order: 17}, times: 1}
      - contains: {text: refund, ignore_case: true}

  - id: status-only
    prompt: Where is order 18?
    tools: [*look_up, *refund]
    script:
      - call: {look_up: {order: 18}}
      - say: Order 18 has been delivered.
    expect:
      - tool_not_called: refund
      - regex: "[Dd]elivered"

  - id: ticket
    prompt: 'File "my parcel is late" as bare JSON with a topic (delivery or billing) and a boolean urgent.'
    script:
      - say: '{"topic": "delivery", "urgent": false}'
    expect:
      - json_schema:
          type: object
          required: [topic, urgent]
          properties: {topic: {const: delivery}, urgent: {type: boolean}}

  - id: totals
    dataset: totals.csv
    prompt: "{{ question }} End with the amount."
    script:
      - say: "That comes to {{ total }}."
    expect:
      - number: "{{ total }}"
      - max_cost_usd: 0.01
