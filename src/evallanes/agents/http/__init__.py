"""The `http` agent: a service that is already deployed, or that the harness starts."""
