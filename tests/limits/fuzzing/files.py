"""Fuzz targets for transcript archives and promptfoo configs."""

import io
import json
import os
import pkgutil
import tempfile
from argparse import Namespace
from contextlib import chdir, redirect_stdout, suppress
from functools import cache
from pathlib import Path

import pyrage
import yaml
from limits.fuzzing.mutation import mutate_bytes, mutate_json
from limits.json_mutation import serialize_mutation
from support.project import REPOSITORY
from support.promptfoo import CASES_DIRECTORY, URL_PLACEHOLDER, copy_case

from evallanes.common.errors import InputError
from evallanes.store.archive.format import ArchiveLine, JournalCipher, encode_line
from evallanes.store.archive.reader import read_archives


@cache
def list_archive_lines():
    results = json.loads(min((REPOSITORY / "tests/formats").rglob("results.json")).read_text())
    header = {"format": 1, "run": results["run"], "written_at": 1.5}
    return [{"header": header}, {"index": 0, "result": results["trials"][0], "transcript": {"events": []}}]


def write_identity(path):
    """Write a new identity to `path`, and return its recipient."""
    identity = pyrage.x25519.Identity.generate()
    path.write_text(str(identity))
    return identity.to_public()


def build_journal(lines, recipient):
    """Return a journal with the `ArchiveLine` objects or dictionaries `lines`."""
    cipher = JournalCipher(key := os.urandom(32))
    return encode_line(ArchiveLine(key=pyrage.encrypt(key, [recipient]))) + b"".join(map(cipher.seal_line, lines))


async def fuzz_archive(generator):
    """Any archive or journal is read, or is rejected with an `InputError`."""
    with tempfile.TemporaryDirectory() as directory:
        archive_path, identity_path = Path(directory, "transcripts.age"), Path(directory, "key.txt")
        recipient, lines = write_identity(identity_path), list_archive_lines()
        if is_journal := generator.random() < 0.4:
            content = build_journal(lines, recipient)
        else:
            lines = mutate_json(generator, lines)
            content = "".join(serialize_mutation(line).replace(": ", ":") + "\n" for line in lines).encode()
        content = mutate_bytes(generator, content) if is_journal or generator.random() < 0.2 else content
        content = pyrage.encrypt(content, [recipient])
        archive_path.write_bytes(mutate_bytes(generator, content) if generator.random() < 0.2 else content)
        with suppress(InputError):
            assert len(read_archives([archive_path], [identity_path])) == 1


@cache
def _load_config(name):
    text = (CASES_DIRECTORY / name / "promptfooconfig.yaml").read_text()
    return json.loads(json.dumps(yaml.safe_load(text.replace(URL_PLACEHOLDER, "http://mock.invalid")), default=str))


async def fuzz_promptfoo_config(generator):
    """Any config is imported, or is rejected with an `InputError`."""
    name = generator.choice(sorted(path.name for path in CASES_DIRECTORY.iterdir()))
    with tempfile.TemporaryDirectory() as directory, chdir(directory), redirect_stdout(io.StringIO()):
        copy_case(name, Path(directory), "http://mock.invalid")
        Path("evals").mkdir()
        Path("promptfooconfig.yaml").write_text(serialize_mutation(mutate_json(generator, _load_config(name))))
        with suppress(InputError):
            pkgutil.resolve_name("evallanes.cli.import:execute")(Namespace(config=".", name="imported"))
