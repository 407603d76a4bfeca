"""The single entry point for model calls: scripted replies, routing, metering, the cost cap and retries."""
