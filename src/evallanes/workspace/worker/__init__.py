"""The worker: a daemon on a team's machine, and the job supervisors that outlive it."""
