"""A PostgreSQL cluster for the tests, on loopback, in a temporary directory."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
from support.project import skip_if_missing, wait_until

PASSWORD = "dummy-password-for-tests"


class Postgres:
    """Requires password authentication. Database owners are not superusers, as on a hosted service."""

    def __init__(self):
        initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
        if not initdb_paths[-1]:
            skip_if_missing("PostgreSQL")
        self._bin = Path(initdb_paths[-1]).resolve().parent
        self._directory = Path(tempfile.mkdtemp(prefix="evallanes-postgres-"))
        self._subprocess_options = {"cwd": self._directory, "env": {"LC_ALL": "C"}}
        (self._directory / "password").write_text(PASSWORD)
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            self._subprocess_options |= {"user": "nobody", "group": "nogroup", "extra_groups": []}
            for path in (self._directory, self._directory / "password"):
                shutil.chown(path, "nobody")
        initdb = ["-D", "data", "-U", "admin", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([self._bin / "initdb", *initdb], check=True, capture_output=True, **self._subprocess_options)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.start()

    def get_url(self, database="postgres", user="admin"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self, name, privileges="CREATEROLE"):
        with psycopg.connect(self.get_url(), autocommit=True) as connection:
            connection.execute(f"CREATE ROLE {name} LOGIN {privileges} PASSWORD '{PASSWORD}'")
            connection.execute(f"CREATE DATABASE {name} OWNER {name}")
        return self.get_url(name, name)

    def start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "shared_buffers=16MB"]
        with (self._directory / "log").open("ab") as log:
            command = [
                self._bin / "postgres",
                "-D",
                "data",
                "-p",
                str(self.port),
                *(f"--{setting}" for setting in settings),
            ]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._subprocess_options)
        wait_until(self._is_accepting_connections)

    def _is_accepting_connections(self):
        assert self._process.poll() is None, (self._directory / "log").read_text()
        try:
            psycopg.connect(self.get_url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def kill(self):
        """Stop all server processes without a checkpoint, so that the next start runs crash recovery."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def dump(self, database):
        command = [self._bin / "pg_dump", self.get_url(database)]
        return subprocess.run(command, check=True, capture_output=True, text=True, env={}).stdout

    def close(self):
        self.kill()
        shutil.rmtree(self._directory)
