"""Translates a scenario's settings into a sandbox `Config`."""

import os
from copy import replace
from typing import Any

from evallanes.config.harbor import TaskScenario
from evallanes.loading.scenario import LoadedScenario
from evallanes.parsing.templates import Variables
from evallanes.sandbox import Config, Repository
from evallanes.sandbox.config import MIB

_TASK_LOG_DIRECTORIES = ("/logs", "/logs/agent", "/logs/verifier", "/logs/artifacts")


def build_sandbox_config(
    scenario: LoadedScenario, variables: Variables, *, is_live: bool, **attempt_settings: Any
) -> Config:
    """Return the config of `scenario` rendered with `variables`. Only `is_live` allows network access."""
    settings, contents = scenario.settings, scenario.workspace_template.render(variables)
    repository = None
    if contents.repository:
        repository = Repository(
            scenario.workspace_template.resolve_repository_url(contents.repository.url), contents.repository.ref
        )
    config = Config(
        source=scenario.workspace_template.resolve_path(contents.folder) if contents.folder else repository,
        files=contents.files,
        image=contents.image,
        setup=contents.setup,
        network=settings.network if is_live else (),
        memory_mb=settings.memory_mb or Config.memory_mb,
        max_output=max(1, int(settings.output_mb * MIB)) if settings.output_mb else None,
        **attempt_settings,
    )
    return _apply_task_settings(config, settings) if isinstance(settings, TaskScenario) else config


def _apply_task_settings(config: Config, task: TaskScenario) -> Config:
    environment, environment_directory = task.task_file.environment, task.task_folder / "environment"
    # With a prebuilt image and no Dockerfile, Harbor copies this directory into the working directory.
    is_copied = environment_directory.is_dir() and not (environment_directory / "Dockerfile").exists()
    return replace(
        config,
        source=environment_directory if is_copied else None,
        image=environment.docker_image,
        dockerfile=None if environment.docker_image else environment_directory,
        prepare_timeout_seconds=environment.build_timeout_sec,
        workdir=environment.workdir,
        uses_image_defaults=True,
        shared_directories=_TASK_LOG_DIRECTORIES,
        preserved_directories=("/tests", "/solution"),
        user=task.task_file.agent.user,
        env=task.expand_variables(environment.env, os.environ),
        cpus=environment.cpus and min(environment.cpus, os.cpu_count() or 1),
    )
