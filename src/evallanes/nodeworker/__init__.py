"""Runs users' JavaScript and TypeScript in Node.js processes that speak the worker protocol of `pyworker`."""
