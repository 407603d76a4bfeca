# The weekly run: offline, with each fault injected in turn.
min_scored: 1
