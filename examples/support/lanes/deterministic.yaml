# Every pull request: each trial must replay and pass.
min_scored: 1
