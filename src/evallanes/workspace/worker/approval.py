"""What the operator allows the workspace to run on this machine. Only a local command can change it."""

from pathlib import Path

from pydantic import Field, ValidationError

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.base import Settings
from evallanes.config.candidate import ModelName
from evallanes.config.lane import Cap
from evallanes.config.project import Project
from evallanes.workspace.worker.state_directory import create_state_directory, get_state_directory, write_state_file

DEFAULT_MAX_REPEATS = 10
LOG_PIN_PREFIX = "log "


class Approval(Settings):
    """The defaults approve the entire project and follow its edits. Paths are relative to the project root."""

    paths: list[str] = []
    """Suite files or their directories. Default: evals/."""
    candidates: list[str] = []
    logs: dict[str, str] = {}
    criteria: str | None = None
    judge: ModelName | None = None
    max_repeats: int = Field(DEFAULT_MAX_REPEATS, alias="max-repeats", ge=1, le=1000)
    max_cost: Cap | None = Field(None, alias="max-cost")
    """Default: the live lane's cap."""
    pins: dict[str, str] | None = None
    """The digests that were approved. None if edits are followed."""
    pins_only_logs: bool = False
    local: Approval | None = None
    """Replaces this approval for the server's own worker, which follows edits until its suites are approved."""

    @property
    def follows_suite_edits(self) -> bool:
        """Whether suites and candidates stay approved after they change."""
        return self.pins is None or self.pins_only_logs

    @classmethod
    def read(cls, project: Project, *, is_local: bool) -> Approval:
        """Load the approval of `project`. Only the server's own worker, for which `is_local` is true, needs none."""
        path = get_approval_path(project)
        try:
            approval = cls.model_validate_json(path.read_bytes())
            return approval.local if is_local and approval.local else approval
        except FileNotFoundError:
            if is_local:
                return cls.model_validate({})
            message = "nothing is approved on this machine"
        except OSError, ValidationError:
            message = "the approval file is unreadable or invalid"
        raise InputError(
            Diagnostic(
                SourceLocation(project.get_text_file(path).name), message, "Run `evallanes worker approve` here."
            )
        )

    def write(self, project: Project) -> None:
        """Save this approval in the state directory of `project`."""
        create_state_directory(project)
        write_state_file(get_approval_path(project), self.model_dump_json(by_alias=True, indent=1).encode())

    def is_approved(self, pins: dict[str, str]) -> bool:
        """Return whether every digest in `pins` is approved."""
        if self.pins_only_logs:
            pins = {name: digest for name, digest in pins.items() if name.startswith(LOG_PIN_PREFIX)}
        return self.pins is None or pins.items() <= self.pins.items()

    def resolve_suite_paths(self, project: Project) -> list[Path]:
        """Return the approved paths, resolved against the root of `project`."""
        return [project.root / path for path in self.paths]


def get_approval_path(project: Project) -> Path:
    """Return the path of the approval file of `project`."""
    return get_state_directory(project) / "approval.json"
