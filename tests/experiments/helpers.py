"""Helpers for the experiment tests."""

import json

ARMS = ({"id": "old", "model": "openai/old"}, {"id": "new", "model": "openai/new"})
OLD_AND_NEW = ("--baseline", "old", "--challenger", "new")


def _call_experiment(function, *options, arms=OLD_AND_NEW, lane="live", **kwargs):
    return function("experiment", *arms, "--lane", lane, "--json", *options, **kwargs)


def start_experiment(project, *options, **kwargs):
    return _call_experiment(project.start, *options, **kwargs)


def run_experiment(project, *options, **kwargs):
    """Run `evallanes experiment`, and return its `CommandResult` and JSON record."""
    result = _call_experiment(project.run_cli, *options, **kwargs)
    assert result.stdout, result.output
    return result, json.loads(result.stdout)


def run_rejected_experiment(project, *options, **kwargs):
    result = _call_experiment(project.run_cli, *options, **kwargs)
    assert (result.exit_code, result.stdout) == (2, ""), result.output
    return result.stderr


def get_model_and_row(call):
    """Return the model and row number of `call`, whose prompt is from `Project.write_dataset`."""
    return call.body["model"], int(call.prompt.split()[-1])


def get_pass_counts(record):
    return tuple(record[side]["rate"]["passed"] for side in ("baseline", "challenger"))
