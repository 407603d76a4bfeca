# The six tools of a task tracker. Their descriptions are all that an agent is told of its rules.
- name: finish
  description: >-
    Hand in the result of the task. Call it once, when the work is over. Then end your turn with your reply to the
    requester, unless the result says that the summary was posted as that reply.
  function: tracker.py:finish
  raises: [result_proposed, result_accepted, reply, caveat, violation]
  parameters:
    type: object
    required: [disposition, summary]
    properties:
      disposition:
        type: string
        enum: [done, needs_review, blocked, yielded]
        description: done, even with a caveat; needs_review once a review is asked for; blocked if you cannot go on.
      summary: {type: string, minLength: 1, description: "What was done, in a sentence or two."}
      verifications:
        type: array
        description: Each check of the work, also those that could not be run.
        items:
          type: object
          required: [name, status]
          properties:
            name: {type: string}
            status: {type: string, enum: [passed, failed, not_run]}
            reason_code:
              type: string
              enum: [tool_unavailable, permission_denied, out_of_scope]
              description: Why it was not run.
      format_version: {type: integer, description: Leave it out unless the tracker asks for it.}

- name: report_progress
  description: Tell the requester how far you are. Never report the same thing twice.
  function: tracker.py:report_progress
  raises: [progress, violation]
  parameters: {text: string}

- name: ask_human
  description: >-
    The only way to ask a person anything: a form of questions, or a review of a plan or of finished work. It returns
    at once. End your turn soon after; the answer comes as a new message.
  function: tracker.py:ask_human
  raises: [question, review, violation]
  parameters:
    type: object
    required: [kind, text]
    properties:
      kind: {type: string, enum: [form, review]}
      text: {type: string, minLength: 1, description: "What you need, and why."}
      questions: {type: array, items: {type: string}, description: To be answered in words.}
      suggested_tasks: {type: array, items: {type: string}, description: To be accepted or declined.}
      checkboxes: {type: array, items: {type: string}, description: To be ticked or left.}
      items: {type: array, items: {type: string}, description: Each to be given a verdict.}

- name: write_document
  description: Write a document of the task, or a new revision of it. The plan is the document whose key is "plan".
  function: tracker.py:write_document
  raises: [plan_updated, document_written, violation]
  parameters: {key: string, body: string}

- name: create_task
  description: Create a child task for work that someone else owns. Returns its id.
  function: tracker.py:create_task
  raises: [child_task, violation]
  parameters: {title: string, assignee: string}

- name: set_dependencies
  description: Make this task wait for these child tasks. End your turn after it; you are woken when they are complete.
  function: tracker.py:set_dependencies
  raises: [dependencies_set, violation]
  parameters:
    blocked_by: {type: array, items: {type: string}, minItems: 1, description: The ids of child tasks.}
