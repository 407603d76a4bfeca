scenarios:
  - id: planning-lifecycle
    description: A plan is rejected, revised and approved. Only then is the work done, on the same task.
    tools: tracker/tools.yaml
    state: {mode: plan, status: in_progress}
    steps:
      - say: |
          You work on a task in a tracker. Mode: plan. The task is a two-sentence notice of Sunday's maintenance,
          as a document under the key "notice". Do not write it yet. Write a short plan with `write_document`,
          under the key "plan", ask for its review with `ask_human`, and end your turn.
          If it is rejected, revise it and ask again. Once a person accepts it, write the notice and call `finish`.
          The work is small, so do it yourself.
      - reject: The plan must say that the work starts at 02:00 UTC.
        sets: {waiting_on: null}
      - approve: Go ahead.
        sets: {waiting_on: null, plan_approved: true}
    script:
      - call: {write_document: {key: plan, body: Say when the service is down and whom to ask.}}
      - call: {ask_human: {kind: review, text: Please review the plan.}}
      # What a model would do if its agent told it that the plan had been approved.
      - if: {text: Approved, latest: true}
        call: {write_document: {key: notice, body: The service is down on Sunday.}}
      - say: The plan awaits your review.
      - if: 02:00 UTC
        call: {write_document: {key: plan, body: "Say that the service is down from 02:00 UTC, and whom to ask."}}
      - call: {ask_human: {kind: review, text: Please review the revised plan.}}
      - say: The revised plan awaits your review.
      - if: Go ahead
        call: {write_document: {key: notice, body: "The service is down on Sunday from 02:00 UTC. Ask support for help."}}
      - call: {finish: {disposition: done, summary: Wrote the notice.}}
      - say: The notice is written, as the revised plan says.
    expect:
      - state: {status: done, disposition: done, documents.plan.revision: 2}
      - events: [plan_updated, result_accepted, {run_ended: finished}]
      - no_events: [violation, child_task]
      - nothing_pending: true
      - runs: {at_most: 4}
      - tools_used: {required: [write_document, ask_human, finish], allowed: [report_progress], allow_own: true}
      - order:
          - {event: plan_updated, with: {revision: 1}}
          - rejection
          - {plan_updated: "02:00", with: {revision: 2}}
          - approval
          - {event: document_written, with: {key: notice}}
          - result_accepted
          - reply
