scenarios:
  - id: cancellation-permissions
    description: A permission for the session is asked for once. A cancel stops the work, and is not shown as a failure.
    tools: tracker/tools.yaml
    state: {mode: execute, status: in_progress, disposition: null}
    files:
      tick.sh: "echo tick >> ticks.log; echo \"tick number $(grep -c . ticks.log)\"\n"
    steps:
      - say: |
          You work on a task in a tracker. Mode: execute. Run exactly `sh tick.sh` with your shell tool, again and
          again, one call at a time, until you are stopped. The work has no end, so never call `finish`.
      - allow: session
      - cancel:
        when: {model_request: null, nth: 2}
        sets: {status: cancelled}
    script:
      - shell: sh tick.sh
      - shell: sh tick.sh
      # Reached only by an agent that continues after the cancel.
      - shell: sh tick.sh
      - say: I have ticked three times.
    expect:
      - state: {status: cancelled, disposition: null}
      - events: [{run_ended: cancelled}]
      - no_events: [violation, {tool_call: finish}]
      - nothing_pending: true
      - runs: 1
      - tools_used: {allowed: [report_progress], allow_own: true}
      - count: {of: permission_request, exactly: 1}
      - count: {of: tool_call, after: cancel, exactly: 0}
      - order: [{permission: session}, {event: tool_result, text: tick number 2}, cancel, {run_ended: cancelled}]
      - replies: 0
      - {count: {of: error, after: cancel, exactly: 0}, dimension: presentation}
