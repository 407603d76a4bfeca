"""The data that runs produce, as it is stored and published."""
