"""Detects text that has the format of an API key or another credential."""

import re

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.parsing.text_file import TextFile

CREDENTIAL_PATTERN = re.compile(
    r"\b(sk-[\w-]{16,}|AIza[\w-]{30,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|(gsk|hf|r8|sk_live|sk_test)_[A-Za-z0-9]{20,}"
    r"|(xai|pplx|xox[abps]|glpat)-[\w-]{0,200}[A-Za-z0-9]{20,}|A[KS]IA[A-Z0-9]{16}\b"
    r"|(?<!-)eyJ[\w-]{10,}+\.[\w-]{10,}\.)"
)
# A URL may contain such an id, so this pattern applies only to lane files, which contain no URLs.
_UNPREFIXED_CREDENTIAL = re.compile(
    r"\b(?=[^\W_]*\d)(?=[^\W_]*[a-z])(?=[^\W_]*[A-Z])[^\W_]{32,}\b|\b[0-9a-f]{32}\b|Bearer \S{16,}|PRIVATE KEY-----"
)


def reject_credentials(file: TextFile) -> None:
    """Raise `InputError` for each line of `file` that appears to contain a credential, including comments.

    Call this before parsing `file`, so that no other diagnostic can quote the credential.
    """
    hint = "Remove and revoke the key. Put keys in environment variables, and name them with a candidate's api_key_env."
    lines = [
        number
        for number, line in enumerate(file.iter_lines(), 1)
        if CREDENTIAL_PATTERN.search(line) or _UNPREFIXED_CREDENTIAL.search(line)
    ]
    if lines:
        message = "this line appears to contain an API key"
        raise InputError(*(Diagnostic(SourceLocation(file.name, line), message, hint) for line in lines))
