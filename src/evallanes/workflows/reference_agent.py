"""Starts the reference agent: `command: [evallanes:reference]` in a candidate whose `agent` is `acp`."""

import sys

if __name__ == "__main__":
    from reference.import_optimization import optimize_imports  # type: ignore[import-not-found]

    try:
        with optimize_imports():
            from reference.main import main  # type: ignore[import-not-found]
    except ModuleNotFoundError as error:
        print(f"{error}. Run: pip install 'evallanes[reference]'", file=sys.stderr)
        sys.exit(127)  # The shell's "command not found" status, which does not count as the agent's failure.
    main()
