"""Seeded mutations of valid messages. Every function takes a `random.Random`."""

from itertools import pairwise

from limits.json_mutation import REPLACEMENTS, iter_paths, replace_value

_EXTRA_VALUES = [False, 2**63, 10**400, -1e308, "-1", "NaN", "\u2028", "x" * 70_000, "a\r\nb", "error", [[]], [1, "x"]]
_INSERTED_BYTES = [
    *(b"\r", b"\n", b"\r\n", b"\r\n\r\n", b"\n\n", b"\0", b"\xff", b"\xed\xa0\xbd", b"\xef\xbb\xbf", b" ", b"\t"),
    *(b"%", b"%ff", b":", b"[", b"]", b'"', b"\\", b"\\ud83d", b"-1", b"9" * 5000, b"@", b"/", b";", b"=", b"--"),
]


def get_value(document, path):
    for key in path:
        document = document[key]
    return document


def mutate_json(generator, document):
    """Return a copy of `document` with up to three values replaced, removed, copied or duplicated."""
    for _ in range(generator.choice((1, 1, 2, 3))):
        if not (paths := list(iter_paths(document))):
            break
        path, other_path = generator.choices(paths, k=2)
        value, other_value = get_value(document, path), get_value(document, other_path)
        match generator.randrange(8):
            case 0:
                replacement = other_value
            case 1 if isinstance(value, list):
                replacement = generator.choices(value, k=len(value) + 1) if value else [other_value]
            case 1 if isinstance(value, dict):
                replacement = value | {str(other_path[-1]): other_value}
            case 2 if isinstance(value, str):
                replacement = mutate_bytes(generator, value.encode(errors="surrogatepass")).decode(errors="replace")
            case _:
                replacement = generator.choice(REPLACEMENTS + _EXTRA_VALUES)
        document = replace_value(document, path, replacement)
    return document


def mutate_bytes(generator, data):
    """Return `data` with up to three ranges replaced, removed or repeated."""
    for _ in range(generator.choice((1, 1, 2, 3))):
        start = generator.randint(0, len(data))
        end = start + generator.choice((0, 0, 1, 2, 8, 40))
        replacements = b"", generator.randbytes(1), data[start:end] * 3, *generator.choices(_INSERTED_BYTES, k=3)
        data = data[:start] + generator.choice(replacements) + data[end:]
    return data


def split_into_chunks(generator, data):
    """Return the non-empty chunks of `data`, split at random offsets."""
    offsets = sorted(generator.choices(range(len(data) + 1), k=generator.choice((1, 3, 30))))
    # A boundary matters most next to the end of a message.
    offsets = sorted([*offsets, max(0, len(data) - generator.randrange(16))])
    return [data[start:end] for start, end in pairwise([0, *offsets, len(data)]) if start < end]
