"""The network namespace of unsandboxed agents on Linux, whose TCP connections all lead to the gateway."""
