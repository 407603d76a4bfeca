# yaml-language-server: $schema=../spec/suite.schema.json
description: >
  What five real programs printed, played through their stream readers with none of them installed.
  `make fixtures` captures the streams again, by running the programs on these scripts.
candidates:
  - {id: codex, agent: stream, format: codex, path: streams/codex}
  - {id: claude-code, agent: stream, format: claude-code, path: streams/claude-code}
  - {id: opencode, agent: stream, format: opencode, path: streams/opencode}
  - {id: pi, agent: stream, format: pi, path: streams/pi}
  - {id: acpx, agent: stream, format: acp, path: streams/acpx}
scenarios:
  - id: answer
    prompt: What is six times seven?
    script:
      - say: It is 42.
    expect:
      - equals: It is 42.
      - python: streams/checks.py:ran_nothing
  - id: shell
    prompt: Say hello from the shell.
    script:
      - {say: I will run it., shell: echo hello}
      - say: The shell said hello.
    expect:
      - equals: The shell said hello.
      - python: streams/checks.py:ran_echo
  - id: failed-command
    prompt: Show the notes, or else the files.
    script:
      - shell: cat notes.txt
      - {say: There are no notes., shell: ls -a}
      - say: The folder is empty.
    expect:
      - equals: The folder is empty.
      - python: streams/checks.py:ran_cat_then_ls
