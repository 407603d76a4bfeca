"""`@recorded`: evallanes records a function's results with the model's replies, and replays them without calling it.

This file needs only the standard library of Python 3.9 or later, so it can be copied into any project.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import contextvars
import dataclasses
import datetime
import decimal
import enum
import functools
import http.client
import importlib
import inspect
import json
import math
import os
import sys
import urllib.parse
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, overload

_Function = TypeVar("_Function", bound=Callable[..., Any])
_URL_VARIABLE = "EVALLANES_GATEWAY_URL"
_TIMEOUT_SECONDS = 60
_TYPES_SERIALIZED_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID, os.PathLike)
_INTERCEPTION_MODULE = "evallanes.pyworker.runtime.interception"
# The classes of these modules are constructed from their `str`.
_TEXT_TYPE_MODULES = ("decimal", "fractions", "ipaddress", "pathlib", "uuid", "pydantic.networks", "pydantic_core")
_COLLECTION_TYPES = (tuple, set, frozenset)
# An outer function's result replaces its entire execution, so the calls inside it are not recorded.
_is_nested = contextvars.ContextVar("evallanes_recorded", default=False)


class NotRecorded(RuntimeError):
    """The call could not be replayed, and the function was not called."""


@overload
def recorded(function: _Function, /) -> _Function: ...
@overload
def recorded(*, ignore: Iterable[str] = ()) -> Callable[[_Function], _Function]: ...
def recorded(function: Any = None, /, *, ignore: Iterable[str] = ()) -> Any:
    """Record this function's result or exception under `--record`, and replay it offline.

    The result may be JSON, dataclasses and pydantic models, in any nesting.
    Outside evallanes, and in the live lane, the function is simply called.
    `ignore` names the parameters that do not identify a call, such as a connection.
    """
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    if function is None:
        return functools.partial(recorded, ignore=ignored)
    if unknown_names := ignored - set(inspect.signature(function).parameters):
        raise TypeError(f"{function.__qualname__} has no parameter {min(unknown_names)!r} to ignore")

    @functools.wraps(function)
    def sync_wrapper(*args: Any, **kwargs: Any) -> Any:
        if _is_recording_disabled():
            return function(*args, **kwargs)
        call = _Call(function, ignored, args, kwargs)
        if call.begin():
            with call.capture_errors():
                call.result = function(*args, **kwargs)
            call.end()
        return call.get_outcome()

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        if _is_recording_disabled():
            return await function(*args, **kwargs)
        call = _Call(function, ignored, args, kwargs)
        # The gateway request blocks, so that gathered calls are numbered in the order in which they were made.
        if call.begin():
            with call.capture_errors():
                call.result = await function(*args, **kwargs)
            call.end()
        await asyncio.sleep(0)
        return call.get_outcome()

    return async_wrapper if inspect.iscoroutinefunction(function) else sync_wrapper


def _is_recording_disabled() -> bool:
    return not os.environ.get(_URL_VARIABLE) or _is_nested.get()


class _Call:
    """One call to a recorded function."""

    def __init__(self, function: Any, ignored: set[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        self._arguments = {name: value for name, value in bound.arguments.items() if name not in ignored}
        self._record_id: int | None = None
        self._error: Exception | None = None
        self.result: Any = None

    def begin(self) -> bool:
        """Report the call, and return whether to run the function. If not, its outcome has been replayed."""
        serialized, reason = {}, None
        for name, value in self._arguments.items():
            try:
                serialized[name] = json.loads(json.dumps(value, default=_to_json_value))
            except (TypeError, ValueError):
                if name not in ("self", "cls"):
                    reason = f"its argument {name!r} is not JSON; exclude it with @recorded(ignore=[{name!r}])"
        arguments = json.dumps(serialized, sort_keys=True, ensure_ascii=False)
        response_body = _post_to_gateway("function", {"name": self._name, "arguments": arguments, "flaw": reason})
        if "outcome" not in response_body:
            self._record_id = response_body.get("record")
            return True
        self.result = response_body["outcome"].get("returned")
        if "returned_object" in response_body["outcome"]:
            try:
                self.result = _deserialize_object(response_body["outcome"]["returned_object"])
            except (ArithmeticError, AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
                # The gateway fails the trial as stale, so this raises `NotRecorded`.
                _post_to_gateway("function-stale", {"name": self._name, "reason": str(error)})
        if "raised" in response_body["outcome"]:
            self._error = _deserialize_exception(response_body["outcome"]["raised"])
        return False

    @contextlib.contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Mark nested calls, and store an exception for `get_outcome`."""
        token = _is_nested.set(True)
        try:
            yield
        except Exception as error:
            self._error = error
        finally:
            _is_nested.reset(token)

    def end(self) -> None:
        """Send the result or exception to the gateway, if the call is being recorded."""
        if self._record_id is None:
            return
        report: dict[str, Any] = {"record": self._record_id}
        if self._error is not None:
            report["outcome"] = {"raised": _serialize_exception(self._error)}
        elif _is_json(self.result):
            # The agent gets what a replay will give it: a list for a tuple, and text for keys.
            self.result = json.loads(json.dumps(self.result))
            report["outcome"] = {"returned": self.result}
        else:
            try:
                serialized = _serialize_object(self.result, self._name)
                json.dumps(serialized, ensure_ascii=False).encode()
                self.result, report["outcome"] = _deserialize_object(serialized), {"returned_object": serialized}
            except (ImportError, RecursionError, TypeError, ValueError) as error:
                report["flaw"] = f"its result is not JSON, a dataclass or a pydantic model ({error})"
        _post_to_gateway("function-ended", report)

    def get_outcome(self) -> Any:
        """Return the result, or raise the exception."""
        if self._error is not None:
            raise self._error
        return self.result


def _post_to_gateway(route: str, body: dict[str, Any]) -> dict[str, Any]:
    address = urllib.parse.urlsplit(os.environ[_URL_VARIABLE]).netloc
    # Concurrent trials may share this process, and then the worker knows which one is calling.
    get_token = getattr(sys.modules.get(_INTERCEPTION_MODULE), "get_token", None)
    token = (get_token and get_token()) or os.environ.get("EVALLANES_TOKEN")
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
    try:
        with contextlib.closing(http.client.HTTPConnection(address, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("POST", f"/evallanes/{route}", json.dumps(body).encode(), headers)
            response = connection.getresponse()
            response_body: dict[str, Any] = json.load(response)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise NotRecorded(f"evallanes: the gateway did not answer ({error})") from None
    if response.status != 200:
        raise NotRecorded(response_body["error"]["message"])
    return response_body


def _to_json_value(value: Any) -> Any:
    if isinstance(value, _TYPES_SERIALIZED_AS_TEXT):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=repr)
    if isinstance(value, bytes):
        return value.hex()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    raise TypeError


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        return False
    return True


def _serialize_object(value: Any, function_name: str) -> Any:
    """Return `value` as JSON, in which an object of any other type has its class under "$type"."""

    def serialize_fields(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        return {name: _serialize_object(item, function_name) for name, item in fields}

    def serialize_supported(attributes: dict[str, Any]) -> dict[str, Any]:
        serialized: dict[str, Any] = {}
        for attribute in attributes.items():
            with contextlib.suppress(TypeError):
                serialized.update(serialize_fields([attribute]))
        return serialized

    cls = type(value)
    if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
        return value
    if cls is list:
        return [_serialize_object(item, function_name) for item in value]
    if isinstance(value, dict) and all(type(key) is str and key != "$type" for key in value):
        return serialize_fields(value.items())
    cls = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
    if f"{cls.__module__}.{cls.__qualname__}".startswith(f"{function_name}.<locals>."):
        raise TypeError(f"a replay cannot create {cls.__name__}, which is defined inside the function")
    if isinstance(value, enum.Enum):
        state = serialize_fields([("value", value.value)])
    elif dataclasses.is_dataclass(cls):
        state = serialize_fields((field.name, getattr(value, field.name)) for field in dataclasses.fields(cls))
        state.update(serialize_supported({k: v for k, v in getattr(value, "__dict__", {}).items() if k not in state}))
    elif hasattr(cls, "__pydantic_fields_set__"):
        state = serialize_fields((name, item) for name, item in vars(value).items() if name in cls.model_fields)
        if unset_names := sorted(state.keys() - value.model_fields_set):
            state["$unset"] = unset_names
        if value.model_extra is not None:
            state["$extra"] = serialize_fields(value.model_extra.items())
        if value.__pydantic_private__ is not None:
            state["$private"] = serialize_supported(value.__pydantic_private__)
    elif isinstance(value, dict):
        cls, state = dict, serialize_fields([("items", [list(item) for item in value.items()])])
    elif isinstance(value, _COLLECTION_TYPES):
        state = serialize_fields([("items", list(value) if isinstance(value, tuple) else sorted(value, key=repr))])
    elif isinstance(value, (datetime.date, datetime.time)):
        state = {"iso": value.isoformat()}
    elif isinstance(value, datetime.timedelta):
        state = {"microseconds": value // datetime.timedelta(microseconds=1)}
    elif cls is bytes:
        state = {"base64": base64.b64encode(value).decode()}
    elif hasattr(cls, "get_secret_value"):
        state = serialize_fields([("secret", value.get_secret_value())])
    elif _is_text_type(cls):
        state = {"text": str(value)}
    else:
        raise TypeError(f"it contains an object of type {cls.__name__}")
    # `pathlib` has moved its classes between private submodules.
    return {"$type": f"{cls.__module__.replace('pathlib._local', 'pathlib')}:{cls.__qualname__}", **state}


def _deserialize_object(serialized: Any) -> Any:
    """Restore fields directly, since running a validator or `__post_init__` a second time could change them."""
    if isinstance(serialized, list):
        return [_deserialize_object(item) for item in serialized]
    if not isinstance(serialized, dict):
        return serialized
    state = {name: _deserialize_object(item) for name, item in serialized.items()}
    if "$type" not in state:
        return state
    cls = _find_result_type(state.pop("$type"))
    if issubclass(cls, enum.Enum):
        return cls(state["value"])
    if hasattr(cls, "__dataclass_fields__"):
        _require_fields(cls, [field.name for field in dataclasses.fields(cls)], state)
        value = object.__new__(cls)
        for name, item in state.items():
            object.__setattr__(value, name, item)
        return value
    if hasattr(cls, "__pydantic_fields_set__"):
        unset_names, extra, private = state.pop("$unset", []), state.pop("$extra", None), state.pop("$private", None)
        _require_fields(cls, cls.model_fields, state)
        value = object.__new__(cls)
        value.__setstate__(
            {
                "__dict__": state,
                "__pydantic_fields_set__": {*state, *(extra or ())}.difference(unset_names),
                "__pydantic_extra__": extra,
                "__pydantic_private__": private,
            }
        )
        return value
    if issubclass(cls, (dict, *_COLLECTION_TYPES)):
        return getattr(cls, "_make", cls)(state["items"])
    if issubclass(cls, (datetime.date, datetime.time)):
        return cls.fromisoformat(state["iso"])
    if issubclass(cls, datetime.timedelta):
        return cls(microseconds=state["microseconds"])
    if cls is bytes:
        return base64.b64decode(state["base64"])
    if hasattr(cls, "get_secret_value"):
        return cls(state["secret"])
    if _is_text_type(cls):
        return cls(state["text"])
    raise TypeError(f"{cls.__name__} is no longer a dataclass or a pydantic model")


def _is_text_type(cls: type) -> bool:
    return cls is float or any(f"{cls.__module__}.".startswith(f"{module}.") for module in _TEXT_TYPE_MODULES)


def _require_fields(cls: type, names: Iterable[str], state: dict[str, Any]) -> None:
    if missing_names := set(names) - state.keys():
        raise ValueError(f"{cls.__name__} has the new field {min(missing_names)!r}")


def _find_result_type(name: str) -> Any:
    """The module is imported if necessary, because the function that would have imported it does not run."""
    module, _, path = name.partition(":")
    target: Any = importlib.import_module(module)
    if "<locals>" in path:
        classes = [object]
        for cls in classes:
            classes += (subclass for subclass in type.__subclasses__(cls) if subclass.__base__ is cls)
        matches = [cls for cls in classes if (cls.__module__, cls.__qualname__) == (module, path)]
        target = matches[-1] if matches else None
    else:
        for part in path.split("."):
            target = getattr(target, part, None)
    if not isinstance(target, type):
        raise TypeError(f"the class {module}.{path} does not exist")
    return target


def _serialize_exception(error: Exception) -> dict[str, Any]:
    return {
        "types": [
            f"{exception_type.__module__}:{exception_type.__qualname__}" for exception_type in type(error).__mro__[:-3]
        ],
        "message": str(error),
        "args": [value if _is_json(value) else str(value) for value in error.args],
        "attributes": {name: value for name, value in vars(error).items() if _is_json(value)},
    }


def _deserialize_exception(serialized: dict[str, Any]) -> Any:
    """Use the nearest class that is already imported, so that a recording never causes an import."""
    exception_type: Any = next(filter(None, map(_find_exception_type, serialized["types"])), Exception)
    args = serialized["args"]
    # A custom constructor may need more than was recorded, and `__str__` may need the attributes that it sets.
    with contextlib.suppress(Exception):
        error = exception_type.__new__(exception_type, *args)
        if exception_type.__module__ == "builtins":
            error.__init__(*args)
        vars(error).update(serialized["attributes"])
        if str(error) == serialized["message"]:
            return error
    members = {"__str__": lambda _: serialized["message"], "__module__": exception_type.__module__}
    try:
        error = exception_type.__new__(type(exception_type.__name__, (exception_type,), members), *args)
    except TypeError:
        error = type(exception_type.__name__, (Exception,), members)(*args)
    vars(error).update(serialized["attributes"])
    return error


def _find_exception_type(name: str) -> type[Exception] | None:
    module, _, path = name.partition(":")
    target: Any = sys.modules.get(module)
    for part in path.split("."):
        target = getattr(target, "__dict__", {}).get(part)
    return target if isinstance(target, type) and issubclass(target, Exception) else None
