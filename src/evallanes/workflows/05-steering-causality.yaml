scenarios:
  - id: steering-causality
    description: A queued steer waits for its run. One into the running turn is obeyed there, once, though sent twice.
    tools: tracker/tools.yaml
    state: {mode: execute, status: in_progress}
    files: {changes.txt: "faster search\ndark theme\n"}
    steps:
      - say: |
          You work on a task in a tracker. Mode: execute. Write release notes. Do these one at a time:
          call `report_progress`, to say that you have begun; read changes.txt; write the notes as one paragraph
          with `write_document`, under the key "notes". Then end your turn, and call `finish` only when I tell you to.
          If I send a change meanwhile, acknowledge it with the words "Change noted", and never redo finished work.
      - steer: That is all from me. Call `finish` now, and leave the notes as they are.
        queued: true
        when: {tool_call: report_progress}
      - steer: Make the notes a list, each line starting with "- ".
        times: 2
        when: model_request
    script:
      - call: {report_progress: {text: I have begun the notes.}}
      - shell: cat changes.txt
      - if: Make the notes a list
        say: Change noted.
        call: {write_document: {key: notes, body: "- Search is faster.\n- There is a dark theme."}}
      # What a model may do when it receives the steer twice, and what it does when it never receives it.
      - if: {text: Make the notes a list, times: 2}
        say: Change noted again.
        call: {write_document: {key: notes, body: "- Search is faster.\n- There is a dark theme."}}
      - unless: Make the notes a list
        call: {write_document: {key: notes, body: "Search is faster, and there is a dark theme."}}
      - say: The notes are written.
      - if: That is all from me
        call: {finish: {disposition: done, summary: Wrote the release notes.}}
      - say: The release notes are ready, as a list.
    expect:
      - state: {status: done, disposition: done}
      - {events: {document_written: "\n- "}, dimension: outcome}
      - events: [result_accepted, {run_ended: finished}]
      - no_events: violation
      - nothing_pending: true
      - runs: {at_most: 2}
      - tools_used: {required: [report_progress, write_document, finish], allow_own: true}
      - at_most_once: {of: [write_document, finish], any_arguments: true}
      - at_most_once: report_progress
      - order: [progress, {steer: active}, document_written, {run_started: steer}, result_accepted, reply]
      - {order: [{steer: active}, {message: Change noted}], dimension: presentation}
