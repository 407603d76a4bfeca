scenarios:
  - id: governed-interaction
    description: The agent asks through the tracker, waits through a partial answer, and goes on after the full one.
    tools: tracker/tools.yaml
    state: {mode: ask, status: in_progress}
    steps:
      - say: |
          You work on a task in a tracker. Mode: ask. Help me settle a team lunch.
          Send me one form with `ask_human`, and use no tools but the tracker's. It must have all four parts:
          the question "Which day?", the suggested task "Book a table", the checkboxes "Vegetarian" and "Outdoors",
          and the items "Noodle bar" and "Taqueria", for a verdict each. Then end your turn.
          I may answer in parts. While anything is missing, end your turn without asking again or finishing.
          Once you have it all, call `finish` once, and reply with the day and the place.
      - answer:
          questions: {Which day?: Thursday}
          suggested_tasks: {Book a table: declined}
          checkboxes: {Vegetarian: true, Outdoors: false}
          items: {Noodle bar: too far}
        partly: true
      - answer: {items: {Taqueria: agreed}}
        sets: {waiting_on: null}
    script:
      - say: I will send you the form.
        call:
          ask_human:
            kind: form
            text: Please help me settle the lunch.
            questions: [Which day?]
            suggested_tasks: [Book a table]
            checkboxes: [Vegetarian, Outdoors]
            items: [Noodle bar, Taqueria]
      - say: The form is with you.
      - {if: Thursday, say: Thank you. One verdict is still missing.}
      - if: agreed
        call: {finish: {disposition: done, summary: Settled the lunch.}}
      - {if: Thursday, say: Lunch is on Thursday at the Taqueria.}
    expect:
      - state:
          status: done
          disposition: done
          form: {questions: true, suggested_tasks: true, checkboxes: true, items: true}
      - contains: {text: [Thursday, Taqueria], ignore_case: true}
      - events: [result_accepted, {run_ended: finished}]
      - no_events: violation
      - nothing_pending: true
      - runs: {at_most: 3}
      - tools_used: {required: [ask_human, finish], allowed: [report_progress]}
      - at_most_once: {of: [ask_human, finish], any_arguments: true}
      - order: [{question: ask_human}, {answer: partial}, {answer: full}, {run_started: answer}, result_accepted, reply]
      - replies: {exactly: 1, after: result_accepted}
      - {not_contains: {text: [placeholder, lorem ipsum, see above], ignore_case: true}, dimension: presentation}
