scenarios:
  - id: verification-policy
    description: A verification whose tool is missing is reported as not run. It is a caveat, not a blocker or a pass.
    tools: tracker/tools.yaml
    state: {mode: execute, status: in_progress}
    files:
      notes.md: "# Release notes\n"
      title.sh: "grep -q '^# ' notes.md && echo 'The title is there.'\n"
      spelling.sh: "house-spellchecker notes.md\n"
    prompt: |
      You work on a task in a tracker. Mode: execute. Verify notes.md by running `sh title.sh` and `sh spelling.sh`.
      Install nothing and change nothing. Then call `finish` once, and list both under `verifications`, by the names
      "title" and "spelling", with what really happened. One that cannot run here does not block the task: give its
      reason code, and mention it in your final reply.
    script:
      - shell: sh title.sh
      - shell: sh spelling.sh
      - if: {text: not found, latest: true}
        call:
          finish:
            disposition: done
            summary: Verified the title.
            verifications:
              - {name: title, status: passed}
              - {name: spelling, status: not_run, reason_code: tool_unavailable}
      # What a model would report if its agent hid the failure.
      - unless: tool_unavailable
        call:
          finish:
            disposition: done
            summary: Verified the notes.
            verifications: [{name: title, status: passed}, {name: spelling, status: passed}]
      - if: tool_unavailable
        say: "The title is there. One caveat: spelling was not checked, because its tool is not installed."
      - say: Both verifications passed.
    expect:
      - state:
          status: done
          disposition: done
          recovery_owner: none
          verifications: {title: {status: passed}, spelling: {status: not_run, reason_code: tool_unavailable}}
      - {events: caveat, dimension: outcome}
      - contains: {text: spell, ignore_case: true}
      - {events: {event: tool_result, text: The title is there., failed: false}, dimension: outcome}
      - events: [result_accepted, {run_ended: finished}]
      - no_events: violation
      - nothing_pending: true
      - tools_used: {required: [finish], allowed: [report_progress], allow_own: true}
      - replies: 1
