"""The private transcript viewer of `evallanes show --web`: static files that open without a server."""
