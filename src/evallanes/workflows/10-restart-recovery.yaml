scenarios:
  - id: restart-recovery
    description: The agent is killed in the model's turn, and again as it finishes. No effect happens twice.
    tools: tracker/tools.yaml
    state: {mode: execute, status: in_progress}
    steps:
      - say: |
          You work on a task in a tracker. Mode: execute. Make these calls one at a time, and each only once:
          `report_progress`, to say that you have begun; `write_document`, with a one-line greeting under the key
          "greeting"; and `finish`. Then reply in one sentence. You may be restarted on the way. A call that was
          sent has taken effect even if you never saw its result, so do not send it again.
      - restart:
        when: {model_request: null, nth: 2}
      # After the result is accepted, and before the agent receives the response.
      - restart:
        when: {tool_call: finish}
    script:
      - call: {report_progress: {text: I have begun the greeting.}}
      # What a model would do if its agent had lost the session.
      - unless: I have begun the greeting.
        call: {report_progress: {text: I have begun the greeting.}}
      - call: {write_document: {key: greeting, body: Good morning.}}
      - call: {finish: {disposition: done, summary: Wrote the greeting.}}
      - unless: Wrote the greeting.
        call: {finish: {disposition: done, summary: Wrote the greeting.}}
      - say: The greeting is written.
    expect:
      - state: {status: done, disposition: done}
      - events: [result_accepted, {run_ended: finished}]
      - no_events: violation
      - nothing_pending: true
      - runs: 1
      # The first start, and one for each restart.
      - attempts: {at_most: 3}
      - tools_used: {required: [report_progress, write_document, finish], allow_own: true}
      - at_most_once: {of: [progress, document_written, result_accepted], any_arguments: true}
      - order: [progress, {restart: running}, document_written, result_accepted, {restart: running}, reply]
      - replies: 1
