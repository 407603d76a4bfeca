"""The faults that the chaos lane injects."""
