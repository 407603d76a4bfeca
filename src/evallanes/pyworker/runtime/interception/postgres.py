"""Queries the gateway before psycopg connects, since libpq opens its sockets in C."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from evallanes.pyworker.runtime.interception.sockets import query_gateway
from evallanes.pyworker.runtime.interception.state import ADMISSION_PATH, is_loopback

_DEFAULT_PORT = "5432"


def patch_psycopg(psycopg: Any) -> None:
    """Patch the synchronous and asynchronous connections of `psycopg`."""

    def patch_connect(connection_class: Any) -> None:
        original_connect = connection_class.connect.__func__

        def connect(cls: Any, /, conninfo: str = "", **keywords: Any) -> Any:
            parameters = {name: keywords[name] for name in ("host", "hostaddr", "port") if name in keywords}
            _require_admission(psycopg.conninfo.conninfo_to_dict(conninfo, **parameters), psycopg.OperationalError)
            return original_connect(cls, conninfo, **keywords)

        connection_class.connect = classmethod(connect)

    patch_connect(psycopg.Connection)
    patch_connect(psycopg.AsyncConnection)
    psycopg.connect = psycopg.Connection.connect


def patch_psycopg2(psycopg2: Any) -> None:
    """Patch the function to which `psycopg2.connect` passes its connection string."""
    original_connect = psycopg2._connect

    def connect(dsn: str, *arguments: Any, **keywords: Any) -> Any:
        _require_admission(psycopg2.extensions.parse_dsn(dsn), psycopg2.OperationalError)
        return original_connect(dsn, *arguments, **keywords)

    psycopg2._connect = connect


def _require_admission(parameters: Mapping[str, Any], error_class: type[Exception]) -> None:
    hosts = (parameters.get("host") or parameters.get("hostaddr") or os.environ.get("PGHOST", "")).split(",")
    ports = str(parameters.get("port") or os.environ.get("PGPORT", "")).split(",")
    for index, host in enumerate(hosts):
        port = ports[min(index, len(ports) - 1)] or _DEFAULT_PORT
        is_local = host.startswith(("/", "@")) or is_loopback(host)
        if not is_local and not query_gateway(ADMISSION_PATH, host, port):
            raise error_class(f"evallanes: the connection to {host}:{port} is blocked; add it to allow_hosts")
