"""Finds the environment variables that a test and its fixtures have set, which its agent also receives."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import pytest

from evallanes.gateway.providers import KEY_VARIABLES, PROVIDERS, read_api_keys
from evallanes.planning.plan import Plan

_KEY_PLACEHOLDER = "evallanes-placeholder-key"


class EnvironmentTracker:
    """Compares `os.environ` with its state before the first Python scenario of `plan`."""

    def __init__(self, plan: Plan) -> None:
        self._baseline = dict(os.environ)
        judges = [judge for group in plan.groups for judge in group.scenario.model_graded_expectations]
        key_variables = [*KEY_VARIABLES, *(candidate.agent.candidate.api_key_env for candidate in plan.candidates)]
        self._keys = read_api_keys(key_variables)
        routes = (model.route for judge in judges for model in judge.models)
        self._keys += (key for route in routes if route for key in route.secrets if key)
        user_routes = (group.scenario.user.model.route for group in plan.groups if group.scenario.user)
        self._keys += (key for route in user_routes if route for key in route.secrets if key)
        url_variables = [name for provider in PROVIDERS.values() for name in provider.url_variables]
        self._excluded_names = {"PYTEST_CURRENT_TEST", *key_variables, *url_variables}
        self._patched_names: WeakKeyDictionary[pytest.MonkeyPatch, set[str]] = WeakKeyDictionary()

    @contextmanager
    def track_monkeypatch(self) -> Iterator[None]:
        """Record `setenv` calls. Setting a variable to its current value leaves no trace in `os.environ`."""
        original_setenv, original_undo = pytest.MonkeyPatch.setenv, pytest.MonkeyPatch.undo

        def setenv(monkeypatch: pytest.MonkeyPatch, name: str, value: str, prepend: str | None = None) -> None:
            self._patched_names.setdefault(monkeypatch, set()).add(name)
            original_setenv(monkeypatch, name, value, prepend)

        def undo(monkeypatch: pytest.MonkeyPatch) -> None:
            self._patched_names.pop(monkeypatch, None)
            original_undo(monkeypatch)

        with pytest.MonkeyPatch.context() as patches:
            patches.setattr(pytest.MonkeyPatch, "setenv", setenv)
            patches.setattr(pytest.MonkeyPatch, "undo", undo)
            yield

    def find_overrides(self) -> dict[str, str | None]:
        """Return the variables that were set, and None for those that were deleted. No value has a provider's key."""
        names = {name for name, _ in self._baseline.items() ^ os.environ.items()}.union(*self._patched_names.values())
        return {name: self._read_variable(name) for name in sorted(names - self._excluded_names)}

    def _read_variable(self, name: str) -> str | None:
        value = os.environ.get(name)
        for key in self._keys:
            value = value and value.replace(key, _KEY_PLACEHOLDER)
        return value
