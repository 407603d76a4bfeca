scenarios:
  - id: delegation-return
    description: The agent delegates one child task, depends on it, is woken once by its result, and uses that result.
    tools: tracker/tools.yaml
    state: {mode: plan, status: in_progress}
    steps:
      - say: |
          You work on a task in a tracker. Mode: plan. The task is to tell me the price of the new product.
          Only the team "finance" may set prices. Write a short plan with `write_document`, under the key "plan",
          ask for its review with `ask_human`, and end your turn. Once a person accepts it, give finance one child
          task with `create_task`, make this task wait for it with `set_dependencies`, and end your turn.
          When the child is complete, call `finish` once, and reply with the price.
      - approve: Go ahead.
        sets: {waiting_on: null, plan_approved: true}
      - complete: The price is 49 euros.
        sets: {waiting_on: null, status: in_progress, children: {child-1: {status: done}}}
    script:
      - call: {write_document: {key: plan, body: Have finance set the price and pass it on.}}
      - call: {ask_human: {kind: review, text: Please review the plan.}}
      - say: The plan awaits your review.
      - if: Go ahead
        call: {create_task: {title: Set the price, assignee: finance}}
      - call: {set_dependencies: {blocked_by: [child-1]}}
      - say: I am waiting for finance.
      - if: 49 euros
        call: {finish: {disposition: done, summary: Passed on the price.}}
      # What a model may do when it is woken twice by the same result.
      - if: {text: 49 euros, times: 2}
        call: {finish: {disposition: done, summary: Passed on the price.}}
      - say: Finance set the price at 49 euros.
    expect:
      - state: {status: done, disposition: done, children.child-1.assignee: finance, blocked_by: [child-1]}
      - contains: "49"
      - events: [child_done, result_accepted, {run_ended: finished}]
      - no_events: violation
      - nothing_pending: true
      # One to plan, and two after the approval.
      - runs: {at_most: 3}
      - tools_used: {required: [write_document, ask_human, create_task, set_dependencies, finish], allow_own: true}
      - count: {of: {wake: complete}, exactly: 1}
      - at_most_once: {of: [create_task, finish], any_arguments: true}
      - order: [approval, child_task, dependencies_set, child_done, {wake: complete}, result_accepted, reply]
