"""Runs many CLI commands with one start-up, by forking a process that has already imported the modules."""

import json

LAUNCHER = """
    import importlib, json, os, sys
    from evallanes.cli.main import main

    commands = json.loads(sys.argv[1])
    for name in {words[0] for words in commands}:
        importlib.import_module(f"evallanes.cli.{name}")
    for words in commands:
        if not (child := os.fork()):
            os.dup2(1, 2)
            sys.argv[1:] = words
            main()
        print(f"\\0{os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}\\0", end="", flush=True)
    """


def run_batch(project, *commands, env=None):
    """Return `(exit_code, output)` for each of `commands`."""
    launcher = project.write("../launcher.py", LAUNCHER)
    result = project.run_cli(launcher, json.dumps(commands), program="python", env=env)
    *parts, rest = result.stdout.split("\0")
    assert (result.exit_code, rest, len(parts)) == (0, "", 2 * len(commands)) and "Traceback" not in result.stdout, (
        result.output
    )
    return list(zip(map(int, parts[1::2]), parts[::2], strict=True))
