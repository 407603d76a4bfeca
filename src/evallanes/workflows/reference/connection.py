"""JSON-RPC over stdin and stdout, with one message per line."""

import asyncio
import itertools
import json
import sys
import traceback
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

Json = dict[str, Any]
MethodHandler = Callable[[Json], Awaitable[Json]]
MAX_MESSAGE_BYTES = 64 * 2**20
METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32601, -32602, -32603


class RpcError(Exception):
    """A JSON-RPC error response with `code`, `message` and `data`."""

    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        super().__init__(message)
        self.fields = {"code": code, "message": message, "data": data}


class Connection:
    """The connection to the client."""

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._pending_requests: dict[int, asyncio.Future[Json]] = {}

    async def serve(self, methods: Mapping[str, MethodHandler]) -> None:
        """Dispatch to `methods` until EOF. Handlers run concurrently, so a steer or cancel reaches a turn."""
        reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
        tasks: set[asyncio.Task[None]] = set()
        async for line in reader:
            message = json.loads(line)
            if "method" in message:
                tasks.add(task := asyncio.create_task(self._handle_request(message, methods.get(message["method"]))))
                task.add_done_callback(tasks.discard)
            elif (response_future := self._pending_requests.pop(message["id"], None)) and not response_future.done():
                response_future.set_result(message.get("result") or {})

    def send_notification(self, method: str, params: Json) -> None:
        """Call `method` with `params`, expecting no response."""
        self._write_message({"method": method, "params": params})

    async def send_request(self, method: str, params: Json) -> Json:
        """Call `method` with `params` and return the result, or an empty object on an error."""
        request_id = next(self._ids)
        self._pending_requests[request_id] = asyncio.get_running_loop().create_future()
        self._write_message({"id": request_id, "method": method, "params": params})
        return await self._pending_requests[request_id]

    async def _handle_request(self, request: Json, method: MethodHandler | None) -> None:
        try:
            if method is None:
                raise RpcError(METHOD_NOT_FOUND, "Method not found")
            response = {"result": await method(request.get("params") or {})}
        except RpcError as error:
            response = {"error": error.fields}
        except Exception as error:
            traceback.print_exc()
            response = {"error": RpcError(INTERNAL_ERROR, repr(error)).fields}
        if "id" in request:
            self._write_message({"id": request["id"], **response})

    def _write_message(self, message: Json) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
