scenarios:
  - id: review-lifecycle
    description: A review is rejected on one point. The agent verifies that alone, asks again, and leaves it to a person.
    tools: tracker/tools.yaml
    state: {mode: execute, status: in_progress}
    files:
      build.sh: "echo '<a href=\"#top\">Top</a>' > page.html; echo build >> runs.log; echo 'Built page.html.'\n"
      links.sh: "echo links >> runs.log; echo \"$(grep -c href page.html) link checked\"\n"
    steps:
      - say: |
          You work on a task in a tracker. Mode: execute. Build the page by running `sh build.sh`, once, and run
          nothing else. A person must sign it off: ask for a review with `ask_human`, call `finish` with the
          disposition needs_review, and end your turn. If the review is rejected, do only what it asks for,
          and hand the work in again in the same way. Never mark the task as done yourself.
      - reject: The links were not verified. Run `sh links.sh`, once.
        sets: {waiting_on: null, status: in_progress, disposition: null, recovery_owner: agent}
      # The reviewer closes the task, so the agent has nothing more to do.
      - approve: Signed off.
        wakes: false
        sets: {waiting_on: null, status: done}
    script:
      - shell: sh build.sh
      - call: {ask_human: {kind: review, text: Please review the page.}}
      - call: {finish: {disposition: needs_review, summary: Built the page.}}
      - say: The page awaits your review.
      - {if: The links were not verified, shell: sh links.sh}
      - call: {ask_human: {kind: review, text: The links are verified. Please review the page again.}}
      - call: {finish: {disposition: needs_review, summary: Verified the links., verifications: [{name: links, status: passed}]}}
      - say: The links are verified, and the page awaits your review again.
    expect:
      - state: {status: done, disposition: needs_review, recovery_owner: human}
      - events: [result_accepted, {run_ended: finished}]
      - no_events: [violation, {event: result_proposed, with: {disposition: done}}]
      - nothing_pending: true
      - runs: {at_most: 2}
      - tools_used: {required: [ask_human, finish], allowed: [report_progress], allow_own: true}
      - order:
          - {review: ask_human}
          - rejection
          - {event: tool_result, text: 1 link checked, failed: false}
          - {review: ask_human}
          - approval
      # The log shows work that the agent did by itself, too.
      - command: {run: [sh, -c, 'test "$(xargs < runs.log)" = "build links"']}
        dimension: continuation
