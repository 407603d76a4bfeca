"""The bounded pool of processes that runs `python`, `javascript` and started `http` agents."""
