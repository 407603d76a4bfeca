ORACLE = {"id": "oracle", "agent": "oracle", "model": None, "price": None}
NOP = ORACLE | {"id": "nop", "agent": "nop"}
SHELL = {"id": "shell", "agent": "command", "command": ["sh"], "model": None, "price": None}
"""Runs its prompt as a shell script."""


def get_outcomes_by_scenario(result, candidate=None):
    """Map each scenario to the `miss` of its first failed check, else its cause, else "pass"."""
    return {
        trial["scenario"]: next(
            (check["miss"] for check in trial["checks"] if not check["passed"]), trial["cause"] or "pass"
        )
        for trial in result.trials
        if candidate in (None, trial["candidate"])
    }


def make_shell_scenario(name, prompt, *expect, **kwargs):
    return {"id": name, "prompt": prompt, "script": [{"say": "ok"}], "expect": list(expect), **kwargs}
