"""Keys for encrypted transcripts, and the reference implementation of age."""

import json
import shutil
import subprocess

from support.project import skip_if_missing

RECIPIENTS = "EVALLANES_TRANSCRIPT_RECIPIENTS"


def run_program(name, *arguments):
    program = shutil.which(name) or skip_if_missing("OpenSSH" if name == "ssh-keygen" else "age")
    return subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout


def create_age_key(path):
    """Write an identity to `path`, and return its recipient."""
    run_program("age-keygen", "-o", path)
    return run_program("age-keygen", "-y", path).strip()


def create_ssh_key(path, *options):
    run_program("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "Ana Diaz, laptop", "-f", path, *options)
    return path.with_suffix(".pub").read_text().strip()


def decrypt_lines(archive, identity):
    return [json.loads(line) for line in run_program("age", "--decrypt", "--identity", identity, archive).splitlines()]


def find_files_containing(directory, text):
    return [path for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
