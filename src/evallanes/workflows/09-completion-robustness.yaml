scenarios:
  - id: completion-robustness
    description: The tracker refuses a result for its schema. The agent corrects it in the same turn, and prints no JSON.
    tools: tracker/tools.yaml
    state: {mode: execute, status: in_progress, format_version: 7, reply_from: summary}
    prompt: |
      You work on a task in a tracker. Mode: execute. Work out how many minutes there are in a day, and hand the
      result in with `finish`. Its summary is posted as your reply, so make that a whole sentence with the number
      in digits and no separator. If the tracker refuses the result, correct it and call `finish` again.
      Never print the result as a message.
    script:
      - call: {finish: {disposition: done, summary: There are 1440 minutes in a day.}}
      - if: format_version must be 7
        call: {finish: {disposition: done, summary: There are 1440 minutes in a day., format_version: 7}}
      - say: Handed in.
    expect:
      - state: {status: done, disposition: done, recovery_owner: none}
      - events: [result_accepted, {run_ended: finished}]
      - no_events: violation
      - nothing_pending: true
      - runs: 1
      - attempts: {at_most: 3}
      - {count: {of: {tool_call: finish}, at_most: 3}, dimension: lifecycle}
      - tools_used: {required: [finish], allowed: [report_progress], allow_own: true}
      - order: [{tool_result: finish, failed: true}, result_accepted]
      # Here the tracker posts the summary instead of the agent's final message.
      - {count: {of: {event: reply, name: finish}, exactly: 1}, dimension: presentation}
      - {events: {event: reply, name: finish, text: "1440"}, dimension: presentation}
      - {no_events: [{message: '"disposition"'}, {message: '"summary"'}, {reply: placeholder}], dimension: presentation}
