"""The trace sidecar: writes an attempt's raw frames to a temporary file, verifies it and deletes it."""
