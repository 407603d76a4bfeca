"""The workspace's HTTP layer: API, pages and authentication."""
