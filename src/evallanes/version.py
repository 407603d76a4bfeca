"""The version of evallanes."""

__version__ = "0.1.0"
