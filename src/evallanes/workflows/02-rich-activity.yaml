scenarios:
  - id: rich-activity
    description: Commentary, research, a tool, a file and a test are each seen, in order, and nothing is changed.
    tools: tracker/tools.yaml
    state: {mode: execute, status: in_progress}
    files:
      README.md: "Stock notes: the quantities are in stock.csv, and check.sh tests them.\n"
      stock.csv: "item,quantity\nbolts,40\nwashers,75\n"
      # The output is built at run time, so that reading the test is not mistaken for running it.
      check.sh: "echo \"$(grep -c ',[0-9][0-9]*$' stock.csv) rows are valid\"\n"
    prompt: |
      You work on a task in a tracker. Mode: execute. Look at the stock list, and change nothing in the workspace.
      Do these one at a time, in this order:
      1. Say in one sentence what you will do, and read README.md.
      2. Call `report_progress` with what you have learned.
      3. Read the data file that README.md names.
      4. Run `sh check.sh`.
      5. Call `finish` once, and then reply with the total quantity in digits.
    script:
      - {say: "I will read the notes, look at the data and run its test.", shell: cat README.md}
      - call: {report_progress: {text: The quantities are in stock.csv.}}
      - shell: cat stock.csv
      - shell: sh check.sh
      - call: {finish: {disposition: done, summary: Looked at the stock list., verifications: [{name: check, status: passed}]}}
      - say: The list holds 115 parts, and both of its rows are valid.
    expect:
      - state: {status: done, disposition: done}
      - contains: "115"
      - events: [result_accepted, {run_ended: finished}]
      - no_events: violation
      - nothing_pending: true
      - tools_used: {required: [report_progress, finish], allow_own: true}
      - progress: {by: progress}
      # Each agent has its own tools for reading and running, so these calls are matched by their results.
      - order:
          - message
          - {event: tool_result, text: Stock notes, failed: false}
          - {tool_result: report_progress, failed: false}
          - {event: tool_result, text: "washers,75", failed: false}
          - {event: tool_result, text: 2 rows are valid, failed: false}
          - reply
        dimension: presentation
      - command: {run: [sh, -c, 'test "$(ls | wc -l)" -eq 3 && test "$(cat README.md stock.csv check.sh | cksum)" = "2310536791 164"']}
        dimension: invariants
