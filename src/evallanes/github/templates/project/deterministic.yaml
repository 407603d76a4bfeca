# The pull-request gate: scripts and recordings, with no key and no network.
min_scored: 1
