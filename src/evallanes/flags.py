"""The run options that the command line and pytest share. Every pytest run loads this, so it has no imports."""

# name: (metavar, or None for a switch; help)
RUN_FLAGS: dict[str, tuple[str | None, str]] = {
    "lane": ("LANE", "deterministic (the default: no key, no network), live or chaos"),
    "candidate": ("A,B", "only these candidates"),
    "case": ("GLOB,...", "only these scenarios or rows, such as refund, sums/7 or 'support::*'"),
    "tag": ("TAG,...", "only the cases that have any of these tags; '!TAG' excludes those that have it"),
    "limit": ("N", "only the first N trials, after the other selectors"),
    "repeats": ("N", "run every trial N times"),
    "concurrency": ("N", "the number of concurrent trials (default 16)"),
    "max-cost": ("USD", "the cost cap (default: EVALLANES_MAX_COST_USD, else the lane file, else 12)"),
    "fault": ("A,B", "in the chaos lane, only these faults"),
    "shard": ("I/N", "run only shard I of N, with its share of the cap"),
    "history": ("DIRECTORY", "read earlier results from here for trends and alerts, and add this run's"),
    "plan": (None, "print the planned trials and their worst-case cost as JSON, and run nothing"),
    "seed": ("N", "run the trials in the order of the run that had this seed"),
    "record": (None, "call the provider for each trial whose recording is missing or stale, and save the traffic"),
    "resume": (None, "continue the latest unfinished run of the same selection"),
    "last-failed": (None, "only the trials that failed or were INFRA when they last ran in this lane"),
    "watch": (None, "after the run, rerun the trials that each edit affects, until Ctrl-C; not in pytest"),
    "json": (None, "print only results.json to stdout"),
}
LIST_FLAGS = ("candidate", "case", "tag", "fault")


def get_argparse_settings(name: str) -> dict[str, str]:
    """Return the `add_argument` keywords of flag `name`.

    Values stay strings, so that both entry points reject an invalid one with the same message and exit code.
    """
    metavar, description = RUN_FLAGS[name]
    if metavar is None:
        return {"action": "store_true", "help": description}
    return {"action": "append" if name in LIST_FLAGS else "store", "metavar": metavar, "help": description}
