"""Groups the strings of a stream's deltas by the reply field that they are fragments of."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from evallanes.gateway.protocols.body_fields import parse_arguments

TEXT_FIELDS = frozenset(
    {"content", "refusal", "reasoning", "reasoning_content", "thinking", "text", "summary", "transcript"}
    | {"arguments", "input"}
)
"""Fields whose fragments every client concatenates."""
LABEL_FIELDS = frozenset({"type", "role", "id", "format", "channel", "signature"})
"""Fields that arrive complete, on some servers in every chunk."""
_UNFRAGMENTED_FIELDS = LABEL_FIELDS | {"citation", "annotations", "logprobs", "extra_content", "item_id", "obfuscation"}


class Fragment(NamedTuple):
    """The string at `container[key]`, within the event at `event_index`."""

    event_index: int
    container: Any
    key: str | int
    is_concatenated: bool
    """True if every client concatenates this field, so that the boundaries between its fragments carry no meaning."""

    @property
    def text(self) -> str:
        """The fragment's current value."""
        return str(self.container[self.key])

    def set_text(self, text: str) -> None:
        """Replace the fragment with `text` in its event."""
        self.container[self.key] = text


class FragmentCollector:
    """Collects the non-empty fragments of each field, in order. Unknown fields are included."""

    def __init__(self) -> None:
        self._groups: defaultdict[Hashable, list[Fragment]] = defaultdict(list)

    @property
    def groups(self) -> list[list[Fragment]]:
        """One list of fragments per field."""
        return list(self._groups.values())

    def add_delta(self, event_index: int, scope: Hashable, delta: Any, text_fields: Container[str | None]) -> None:
        """Add the strings of `delta`. Deltas with equal `scope` continue each other; `text_fields` are concatenated."""
        for path, container, key in _walk_strings(delta, ()):
            is_concatenated = key in text_fields and not any(isinstance(step, tuple) for step in path)
            # A text part continues the plain string that the same field had in other chunks.
            field = path[:-2] if path[-2:] == (("None", "text"), "text") else path
            self._groups[scope, field].append(Fragment(event_index, container, key, is_concatenated))

    def add_event(
        self, event_index: int, event: dict[str, Any], index_keys: Iterable[str] = (), *, is_text: bool = False
    ) -> None:
        """Add `event` if it is a delta of any type. Its type and its values at `index_keys` are its scope."""
        event_type = str(event.get("type"))
        if "delta" in event or event_type.endswith("delta"):
            scope = event_type, *(str(event.get(key)) for key in index_keys)
            self.add_delta(event_index, scope, event, ["delta"] if is_text else [])


def move_to_first_fragment(fragments: list[Fragment]) -> None:
    """Put the joined text of `fragments` in the first one, and empty the others."""
    text = "".join(fragment.text for fragment in fragments)
    for fragment in fragments:
        fragment.set_text("")
    fragments[0].set_text(text)


def decode_argument_fragments(groups: Iterable[list[Fragment]], key: str) -> None:
    """Replace the JSON text at `key` in the first fragment of each of `groups` with the object that it encodes."""
    # JSON escapes in the text would hide a value from a pattern that matches it in the reply.
    for first, *_ in groups:
        if first.key == key and first.is_concatenated and (arguments := parse_arguments(first.text)):
            first.container[first.key] = arguments


def iter_children(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return the (index, item) pairs of a list `value`, the items of a dict, and nothing for a scalar."""
    if isinstance(value, list):
        return enumerate(value)
    return value.items() if isinstance(value, dict) else ()


def _walk_strings(value: Any, path: tuple[Hashable, ...]) -> Iterator[tuple[tuple[Hashable, ...], Any, str | int]]:
    """Yield (path, container, key). In a path, a list item is its (`index`, `type`), which all its fragments share."""
    for key, item in iter_children(value):
        if key in _UNFRAGMENTED_FIELDS or key == "tool_calls":
            continue
        step: Hashable = key
        if isinstance(key, int):
            step = (str(item.get("index")), str(item.get("type"))) if isinstance(item, dict) else ()
        if not isinstance(item, str):
            yield from _walk_strings(item, (*path, step))
        elif item:
            yield (*path, step), value, key
