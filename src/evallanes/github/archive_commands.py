"""The section of a job summary that says how to fetch and open the encrypted transcripts."""

import shlex
from urllib.parse import urlsplit

from evallanes.github.job import Job
from evallanes.reporting.viewer_command import get_download_directory


def format_archive_section(job: Job, subject: str) -> list[str]:
    """Return Markdown lines for the archives that the workflow run of `job` uploaded for `subject`.

    `subject` is a lane, or "experiment". The artifacts are named in templates/steps.jinja.
    """
    directory = get_download_directory(job.run_id, subject)
    download = ["gh", "run", "download", job.run_id]
    if job.repository:
        host = urlsplit(job.run_url).netloc
        download += "--repo", job.repository if host in ("", "github.com") else f"{host}/{job.repository}"
    download += "--pattern", f"evallanes-{subject}-transcripts-*", "--dir", directory
    return [
        "",
        "### Transcripts",
        "",
        "They are encrypted. Replace `KEY` with the file that has a recipient's private key:",
        "",
        "```sh",
        shlex.join(download),
        shlex.join(["evallanes", "show", "--archive", directory, "--identity", "KEY", "--web"]),
        "```",
        "",
    ]
