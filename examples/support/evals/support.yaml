candidates:
  - id: support
    agent: python
    function: support_agent.agent:answer_message
    reset: support_agent.database:delete_tickets
    model: openai/gpt-5.6-luna

scenarios:
  - id: policy
    tags: [retrieval]
    dataset: questions.csv
    prompt: "{{ question }}"
    expect:
      - tool_called: search_articles
      - contains: "{{ fact }}"
        metric: correctness
      - faithfulness: {threshold: 0.8}

  - id: follow-up
    tags: [orders]
    steps:
      - say: Where is order 17?
      - say: When will it arrive?
    expect:
      - tool_called: {name: get_order, with: {order_id: 17}}
      - contains: Friday
        metric: correctness

  - id: damaged
    tags: [orders]
    prompt: The kettle in order 17 is damaged.
    expect:
      - tool_called: {name: open_ticket, with: {order_id: 17}}
      - regex: '(?i)ticket #?1\b'

  - id: refund
    tags: [orders, billing]
    prompt: I want my money back.
    user:
      goal: Get order 17 refunded. Give the order number only when asked.
      persona: Impatient.
      max_turns: 4
    expect:
      - tool_called: {name: refund_order, with: {order_id: 17}}
      - at_most_once: {tool_call: refund_order}
