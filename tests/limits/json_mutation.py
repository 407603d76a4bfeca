"""Mutates valid JSON by removing or replacing one value at a time."""

import copy
import json
import os
import random

MUTATION_SAMPLE_SIZE = int(os.environ.get("EVALLANES_TEST_DAMAGES", "60"))
"""The number of mutations per document; increase it to test all of them."""
REMOVED = object()
_RAW_JSON_BY_PLACEHOLDER = {
    "@deep": "[" * 180 + "]" * 180,
    "@deeper": "[" * 600 + "]" * 600,
    "@infinite": "1e999",
    "@nan": "NaN",
}
REPLACEMENTS = [
    *(REMOVED, None, True, 0, -1, 1.5, 10**30, 1e308, "", "x", "\ud83d", "\0{0}%s"),
    *([], [None], [{}], ["x"], {}, {"type": []}, {"x": "\ud83d"}, *_RAW_JSON_BY_PLACEHOLDER),
    *({"x": name} for name in _RAW_JSON_BY_PLACEHOLDER),
]


def iter_paths(value, path=()):
    """Yield the path of each value in `value`, as a tuple of keys and indexes."""
    if not isinstance(value, dict | list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        yield (*path, key)
        yield from iter_paths(value[key], (*path, key))


def generate_mutations(document, max_count=MUTATION_SAMPLE_SIZE):
    """Yield a seeded sample of `(description, mutated copy)` pairs for `document`."""
    changes = [(path, replacement) for path in iter_paths(document) for replacement in REPLACEMENTS]
    for path, replacement in random.Random(0).sample(changes, min(max_count, len(changes))):
        description = f"{'.'.join(map(str, path))} = {'removed' if replacement is REMOVED else ascii(replacement)}"
        yield description, replace_value(document, path, replacement)


def replace_value(document, path, replacement):
    """Return a copy of `document` with `replacement` at `path`, or without `path` if `replacement` is `REMOVED`."""
    parent = mutated = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    if replacement is REMOVED:
        del parent[path[-1]]
    else:
        parent[path[-1]] = copy.deepcopy(replacement)
    return mutated


def serialize_mutation(document):
    """Serialize `document`, replacing placeholders with JSON that `json.dumps` does not produce."""
    text = json.dumps(document)
    for name, raw_json in _RAW_JSON_BY_PLACEHOLDER.items():
        text = text.replace(f'"{name}"', raw_json)
    return text
