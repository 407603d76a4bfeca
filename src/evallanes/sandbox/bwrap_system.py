"""The bubblewrap configuration that all sandboxes of a run share."""

import os
import shutil
import sys
from pathlib import Path

from evallanes.sandbox.base import SYSTEM_PATH
from evallanes.sandbox.config import Config, SandboxError
from evallanes.sandbox.mounts import SYSTEM_DIRECTORIES, Mount, plan_mounts
from evallanes.sandbox.netns import ListenerFactory
from evallanes.sandbox.program_mounts import find_program

HOME = "/home/sandbox"
USER_IDS = {"root": 0, "sandbox": 1000}

# /etc is rebuilt from an allowlist: the host's contains password hashes, keys and registry tokens.
_ETC_COPIED = (
    *("ld.so.cache", "os-release", "debian_version", "protocols", "services", "mime.types", "resolv.conf"),
    *("ssl/openssl.cnf", "ssl/cert.pem", "ssl/certs", "pki/tls/certs", "pki/ca-trust/extracted"),
    *("ca-certificates/extracted", "alternatives", "fonts", "java-*"),
)
_ETC_GENERATED = {
    "passwd": f"root:x:0:0::{HOME}:/bin/bash\nsandbox:x:1000:1000::{HOME}:/bin/bash\n",
    "group": "root:x:0:\nsandbox:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_USR_CONFIG_DIRECTORIES = (Path("/usr/etc"), Path("/usr/local/etc"))


class BwrapSystem:
    """The `bwrap` executable, its common arguments and a minimal /etc, which is built in `run_directory`."""

    def __init__(self, run_directory: Path) -> None:
        program = shutil.which("bwrap")
        if program is None:
            raise SandboxError("bwrap is not on PATH")
        self.program = program
        self.system_mounts = [
            directory for directory in SYSTEM_DIRECTORIES if directory.is_dir() and not directory.is_symlink()
        ]
        self._hidden = [
            run_directory.parent,
            *(directory for directory in _USR_CONFIG_DIRECTORIES if any(directory.glob("*"))),
        ]
        self._mount_plans: dict[object, list[Mount]] = {}
        self._listener_factory: ListenerFactory | None = None
        # Checks rely on `python3`. If the system has none, the harness's base interpreter is mounted.
        has_python = shutil.which("python3", path=SYSTEM_PATH)
        python = None if has_python else find_program(str(Path(sys.base_prefix, "bin", "python3")))
        self._python_mounts = python.mounts if python else ()
        self.search_path = ":".join([SYSTEM_PATH, *map(str, python.path if python else ())])
        self.arguments = [
            *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
            *("--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox"),
            *("--proc", "/proc", "--dev", "/dev", "--ro-bind", str(_build_etc(run_directory / "etc")), "/etc"),
        ]
        for directory in SYSTEM_DIRECTORIES:
            if directory in self.system_mounts:
                self.arguments += ["--ro-bind", str(directory), str(directory)]
            elif directory.is_symlink():
                self.arguments += ["--symlink", str(directory.readlink()), str(directory)]
        if os.geteuid() == 0:
            # Root owns the kernel settings, so it could change them without any capability.
            self.arguments += ["--ro-bind", "/proc/sys", "/proc/sys"]

    def get_mounts(self, config: Config) -> list[Mount]:
        """Return the ordered mounts for `config`, cached by its `mounts` and `hidden`."""
        key = (tuple(config.mounts), tuple(config.hidden))
        if key not in self._mount_plans:
            visible, hidden = [*config.mounts, *self._python_mounts], [*config.hidden, *self._hidden]
            self._mount_plans[key] = plan_mounts(visible, hidden, self.system_mounts)
        return self._mount_plans[key]

    @property
    def listener_factory(self) -> ListenerFactory:
        """The helper that opens sockets in sandboxes' network namespaces, started on first use."""
        if self._listener_factory is None:
            self._listener_factory = ListenerFactory()
        return self._listener_factory

    def close(self) -> None:
        """Stop the listener helper, if it was started."""
        if self._listener_factory is not None:
            self._listener_factory.close()


def _build_etc(etc: Path) -> Path:
    """Populate the directory `etc`. Files are copied once, because each mount would slow every command's start."""
    etc.mkdir()
    for source in (path for pattern in _ETC_COPIED for path in Path("/etc").glob(pattern)):
        destination = etc / source.relative_to("/etc")
        destination.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            _copy_public_tree(str(source), str(destination))
        else:
            _copy_if_public(str(source), str(destination))
    for name, text in _ETC_GENERATED.items():
        (etc / name).write_text(text)
    return etc


def _copy_public_tree(source: str, destination: str) -> None:
    """Like `shutil.copytree`, which takes three times as long on the hundreds of symlinks in /etc."""
    Path(destination).mkdir()
    with os.scandir(source) as entries:
        for entry in entries:
            target = f"{destination}/{entry.name}"
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), target)  # noqa: PTH115, PTH211
            else:
                (_copy_public_tree if entry.is_dir() else _copy_if_public)(entry.path, target)


def _copy_if_public(source: str, destination: str) -> None:
    if Path(source).is_file() and Path(source).stat().st_mode & 0o004:
        shutil.copyfile(source, destination)
