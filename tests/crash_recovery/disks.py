"""Small tmpfs mounts in a private mount namespace, for disk-full and read-only tests."""

import shutil
import subprocess
from pathlib import Path

from support.project import skip_if_missing

_MOUNT_NAMES = ("project", "temporary")


class Disks:
    """Mounts for the project and the temporary directory, which last until the namespace process exits."""

    def __init__(self, directory):
        self._directory = directory
        namespace_command = ["unshare", "--map-root-user", "--mount", "sh", "-c", "echo ready; read -r _"]
        if not shutil.which("unshare"):
            skip_if_missing("unshare")
        self._namespace_process = subprocess.Popen(namespace_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._namespace_process.stdout.readline():
            skip_if_missing("user namespaces")
        self._nsenter_command = (
            shutil.which("nsenter"),
            f"--target={self._namespace_process.pid}",
            "-U",
            "-m",
            "--preserve-credentials",
        )

    def attach_environment(self, environment):
        """Move `environment` onto the mounts, and return the command prefix that enters the namespace."""
        for mount_name in _MOUNT_NAMES:
            self.mount_tmpfs(mount_name)
        environment.project.root, environment.temp_directory = map(self.get_host_path, _MOUNT_NAMES)
        environment.project.report = environment.project.root / ".evallanes/report"
        return *self._nsenter_command, "env", "-C", self._directory / "project"

    def mount_tmpfs(self, mount_name, size="16m"):
        self.get_host_path(mount_name).mkdir(parents=True, exist_ok=True)
        self._run_in_namespace("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", self._directory / mount_name)

    def get_host_path(self, mount_name):
        """Return the path of `mount_name` as seen from outside the namespace."""
        return Path(f"/proc/{self._namespace_process.pid}/root{self._directory}", mount_name)

    def get_filler_path(self, mount_name):
        """Return the path of the filler file inside the namespace."""
        return str(self._directory / mount_name / "filler")

    def remove_filler(self, mount_name):
        self.get_host_path(f"{mount_name}/filler").unlink()

    def make_read_only(self, mount_name):
        """Remount `mount_name` read-only, because root ignores file permissions."""
        self._run_in_namespace(
            "mount", "--bind", "-o", "ro", self._directory / mount_name, self._directory / mount_name
        )

    def make_writable(self, mount_name):
        self._run_in_namespace("umount", self._directory / mount_name)

    def _run_in_namespace(self, *command):
        subprocess.run([*self._nsenter_command, *command], check=True)

    def close(self):
        self._namespace_process.communicate()
