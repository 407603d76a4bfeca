"""Lets an agent that requires a variable, as `os.environ["API_KEY"]` does, be replayed without its `.env` file."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from evallanes.agents.base import Agent
from evallanes.agents.environment import AgentEnvironment, CustomAgentCandidate
from evallanes.agents.pool.agent import PooledAgent
from evallanes.common.git import query_git
from evallanes.gateway.environment_secrets import (
    find_declared_secrets,
    find_nearest_files,
    is_credential_variable,
    read_dotenv_files,
)
from evallanes.gateway.providers import PROVIDERS
from evallanes.gateway.types import TrialError
from evallanes.recording.storage import RecordingStore, VariableNames

_EXAMPLE_FILE_NAMES = (".env.example", ".env.sample", ".env.template")
_GATEWAY_URL_VARIABLES = frozenset(name for provider in PROVIDERS.values() for name in provider.url_variables)


class RecordedVariables:
    """The environment variables of `agent`. --record saves their names, and a replay sets the missing ones.

    A credential gets a placeholder, and any other variable of `.env` gets its value from `.env.example`.
    Only those that were set during the recording are set, because an agent may enable a tool for each key that it has.
    """

    def __init__(self, agent: Agent, environment: AgentEnvironment, project_root: Path, store: RecordingStore) -> None:
        self._agent, self._environment, self._project_root, self._store = agent, environment, project_root, store
        self._saved_names: VariableNames | None = None

    @classmethod
    def for_agent(cls, agent: Agent, project_root: Path, store: RecordingStore) -> Self | None:
        """Return the variables of `agent`, or None if it does not run the user's own code."""
        environment = getattr(agent, "environment", None)
        if isinstance(agent.candidate, CustomAgentCandidate) and isinstance(environment, AgentEnvironment):
            return cls(agent, environment, project_root, store)
        return None

    def save_names(self, *, keeps_saved: bool) -> None:
        """Write the names. `keeps_saved` is for a trial that only replayed, and so needed none. Raises `TrialError`."""
        candidate = self._agent.candidate.id
        if self._saved_names is None:
            with suppress(TrialError):  # A corrupted file is overwritten.
                self._saved_names = self._store.read_variable_names(candidate)
        names = self._names
        if keeps_saved and (saved := self._saved_names):
            names = VariableNames(names.credentials | saved.credentials, names.settings | saved.settings)
        if names != self._saved_names:
            self._store.write_variable_names(candidate, names)
            self._saved_names = names

    def set_placeholders(self) -> None:
        """Give the agent a value for each saved variable that is now unset or empty. Raises `TrialError`."""
        if self._saved_names is None:
            names = self._saved_names = self._store.read_variable_names(self._agent.candidate.id)
            if names.credentials or names.settings:
                missing_names = (names.settings - self._variables.keys()) & self._example_variables.keys()
                settings = {name: self._example_variables[name] for name in missing_names}
                self._environment.set_placeholders(names.credentials - self._variables.keys(), settings)

    @cached_property
    def uncommitted_settings(self) -> set[str]:
        """The settings that a replay on another machine would lack, or take from `.env.example` with another value."""
        names = self._names.settings - set(self._environment.inherited_names)
        paths = [path for path in self._find_files(".env") if not query_git(path.parent, "ls-files", path.name)]
        examples = self._example_variables
        return {
            name
            for name, value in read_dotenv_files(paths).items()
            if name in names
            and examples.get(name) != value
            # A value that contains a secret, such as a URL with a password, must differ there.
            and not (name in examples and find_declared_secrets({name: value}))
        }

    @cached_property
    def _names(self) -> VariableNames:
        credentials = frozenset(name for name, value in self._variables.items() if is_credential_variable(name, value))
        settings = self._variables.keys() & read_dotenv_files(self._find_files(".env")).keys()
        return VariableNames(credentials, frozenset(settings - credentials - _GATEWAY_URL_VARIABLES))

    @cached_property
    def _variables(self) -> dict[str, str]:
        environment = self._environment
        variables = {name: value for name in environment.inherited_names if (value := os.environ.get(name))}
        variables = read_dotenv_files(self._find_files(".env")) | variables
        return {name: value for name, value in variables.items() if name not in environment.key_variables}

    @cached_property
    def _example_variables(self) -> dict[str, str]:
        return read_dotenv_files(self._find_files(*_EXAMPLE_FILE_NAMES))

    def _find_files(self, *names: str) -> list[Path]:
        if not isinstance(self._agent, PooledAgent):  # A command cannot load .env files.
            return []
        directories = {self._project_root, *(path.parent for path in self._agent.get_source_files())}
        return find_nearest_files(directories, *names)
