# Before a release: the recordings, with a provider failure injected into each trial.
faults: [rate_limit, server_error]
