scenarios:
  - id: trace-lineage
    description: Every frame of a short task is accounted for, a refused call included, in a verified, ordered trace.
    tools: tracker/tools.yaml
    state: {mode: execute, status: in_progress}
    prompt: |
      You work on a task in a tracker. Mode: execute. This task tests the tracker's own logging.
      Say in one sentence what you will do. Call `set_dependencies` once, with the id "missing": the tracker
      will refuse that, as intended. Then call `finish` once, and reply in one sentence.
    script:
      - say: I will make a call that is refused, and then close the task.
        call: {set_dependencies: {blocked_by: [missing]}}
      - call: {finish: {disposition: done, summary: Closed the task.}}
      - say: The call was refused, and the task is closed.
    expect:
      - state: {status: done, disposition: done}
      - events: [result_accepted, {run_ended: finished}]
      - no_events: violation
      - nothing_pending: true
      - tools_used: {required: [set_dependencies, finish], allow_own: true}
      - at_most_once: {of: finish, any_arguments: true}
      - {order: [{tool_call: finish}, result_proposed, {tool_result: finish}, reply], dimension: trace}
      - trace:
          receipts: true
          dispositions: [mapped, generic, ignored, rejected, operator_only]
          lineage: [one_to_one, one_to_many, many_to_one]
