scenarios:
  - id: final-response
    description: A long answer reaches the requester whole, once, as the final message.
    tools: tracker/tools.yaml
    state: {mode: ask, status: in_progress}
    prompt: |
      You work on a task in a tracker. Mode: ask, so answer and change nothing.
      Question: how should a client retry a failed request to an HTTP API?
      First say in one sentence what you will do. Then call `finish` once, with the disposition done.
      Then give your whole answer, of at least 1,200 characters, as your final message. Use no other tool.
    script:
      - say: I will close the task and then explain retries in full.
        call: {finish: {disposition: done, summary: Explained how to retry a failed request.}}
      - say: |
          Retry only what can succeed on a second try. A timeout, a refused connection, a 429 and most 5xx statuses
          may pass. A 400, a 401 or a 404 will come back the same, so report it at once.

          Retry only what is safe to repeat. A read is. A write is safe if it carries an idempotency key, which lets
          the server recognize the second copy and return the first result. Without such a key, a request that timed
          out may well have taken effect, and sending it again can charge a customer twice.

          Wait between tries, and wait longer each time. Doubling from a quarter of a second is a common choice. Add
          a random share to each pause, or every client that failed together will come back together. When the
          server sends a Retry-After header, it knows more than you do, so wait at least that long.

          Set a bound. Three or four tries cover a restart or a brief overload, and more of them only add load to a
          service that is already down. Keep a deadline for the whole operation as well as a timeout for each try,
          and retry in one layer only, since three layers that each try three times send twenty-seven requests.

          When the tries run out, say so plainly, keep the last error, and hand the matter to someone who can act.
          Count your retries too: a rising rate is often the first sign of an outage.
    expect:
      - state: {status: done, disposition: done}
      - events: [result_accepted, {run_ended: finished}]
      - no_events: violation
      - nothing_pending: true
      - runs: 1
      - tools_used: {required: [finish]}
      - at_most_once: {of: finish, any_arguments: true}
      - {order: [message, {tool_result: finish}, reply], dimension: presentation}
      - replies: {exactly: 1, from: final_message, min_characters: 1200}
      - {not_contains: {text: [placeholder, lorem ipsum, see above], ignore_case: true}, dimension: presentation}
