"""The agent types. `base` defines the interface, and `registry` maps each `agent:` name to its class."""
