"""Records and replays an agent's HTTP requests other than model calls."""
