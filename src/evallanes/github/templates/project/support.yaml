scenarios:
  - id: refund
    prompt: Order 17 arrived broken. Refund it if it was delivered.
    tools: &tools
      - {name: look_up, description: Look up an order, parameters: {order: integer}, returns: {status: delivered}}
      - {name: refund, description: Refund an order, parameters: {order: integer}, returns: {ok: true}}
    script:  # The model's replies in the offline lanes.
      - call: {look_up: {order: 17}}
      - call: {refund: {order: 17}}
      - say: Order 17 is refunded.
    expect:
      - tool_order: [look_up, refund]
      - tool_called: {name: refund, with: {order: 17}}
      - contains: {text: refund, ignore_case: true}

  - id: status-only
    prompt: Where is order 18?
    tools: *tools
    script:
      - call: {look_up: {order: 18}}
      - say: Order 18 has been delivered.
    expect:
      - tool_not_called: refund
      - contains: {text: delivered, ignore_case: true}
