"""Records model traffic and replays it."""
