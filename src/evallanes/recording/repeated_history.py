"""Omits the messages that a request repeats from the previous one, so that each is searched and redacted once."""

from dataclasses import replace

from evallanes.common.sequences import count_common_prefix
from evallanes.gateway.protocols.registry import find_protocol
from evallanes.recording.types import RecordedCall


class HistoryPrefixes:
    """The messages with which each of `calls` repeats the previous call of its protocol."""

    def __init__(self, calls: list[RecordedCall]) -> None:
        self.trimmed_calls = list(calls)
        """`calls` without those messages."""
        self._prefixes: list[tuple[int, int, str, int]] = []
        """A call's index, the previous call's index, the history's field and the number of repeated messages."""
        previous_indexes: dict[str, int] = {}
        for index, call in enumerate(calls):
            protocol = find_protocol(call.protocol)
            if not (protocol and isinstance(history := call.request.get(field := protocol.history_field), list)):
                continue
            previous_index, previous_indexes[call.protocol] = previous_indexes.get(call.protocol), index
            if previous_index is not None and (
                count := count_common_prefix(calls[previous_index].request[field], history)
            ):
                self.trimmed_calls[index] = replace(call, request=call.request | {field: history[count:]})
                self._prefixes.append((index, previous_index, field, count))

    def restore_prefixes(self, calls: list[RecordedCall]) -> None:
        """Insert the repeated messages in `calls`, which are redacted copies of `trimmed_calls`."""
        for index, previous_index, field, count in self._prefixes:
            request = calls[index].request
            # A `redact` pattern may have matched the field's name.
            key = list(request)[list(self.trimmed_calls[index].request).index(field)]
            request[key] = calls[previous_index].request[key][:count] + request[key]
