"""Sends the judge requests of one `evallanes judge` command, concurrently and under one cap."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from evallanes.common.errors import DiagnosticCollector, SourceLocation, build_unset_variable_diagnostic
from evallanes.config.project import Project
from evallanes.execution.run_context import open_run_context, run_event_loop
from evallanes.gateway.types import TrialError
from evallanes.judge.client import JudgeClient, open_judges
from evallanes.judge.model import JudgeModel
from evallanes.judge.parsing import InvalidVerdictError
from evallanes.judge.worker_pool import map_judge_requests
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.options import RunOptions, resolve_cap
from evallanes.results.causes import Cause
from evallanes.results.judge import JudgeSpend, UnansweredCounts
from evallanes.store.records import JUDGE_DIRECTORY

COMMAND_LOCATION = SourceLocation("evallanes judge")
JudgeClients = Mapping[JudgeModel, JudgeClient]


@dataclass(slots=True)
class JudgeBatch:
    """The options and totals of one command. It uses the live lane's cap, concurrency, retries and rate limits."""

    project: Project
    flags: Mapping[str, Any]
    model: str | None
    arguments_digest: str
    """A command with the same digest reuses the replies of an unfinished one."""
    notices: list[str] = field(default_factory=list)
    diagnostics: DiagnosticCollector = field(default_factory=DiagnosticCollector)
    spend: JudgeSpend = field(default_factory=JudgeSpend)
    unanswered: UnansweredCounts = field(default_factory=UnansweredCounts)
    error_details: dict[str, str] = field(default_factory=dict)
    """Each reason for which a request got no verdict, with the private detail of its first occurrence."""

    @property
    def model_override(self) -> Node | None:
        """The value of --model, as a `judge` node."""
        return Node(self.model, SourceLocation("--model")) if self.model is not None else None

    def send_requests[ItemT](
        self,
        models: Iterable[JudgeModel],
        items: Iterable[ItemT],
        send_request: Callable[[JudgeClients, ItemT], Awaitable[None]],
    ) -> None:
        """Call `send_request` for each of `items`, with a client for each of `models`.

        Raises `InputError` with all diagnostics collected so far, before anything is spent.
        """
        models, diagnostics = list(dict.fromkeys(models)), self.diagnostics
        options = RunOptions.from_flags({**self.flags, "lane": "live"}, "--", diagnostics)
        lane, _ = self.project.load_lane("live", diagnostics)
        cap = resolve_cap(options, lane, diagnostics)
        for name in (name for model in models for name in model.missing_variables):
            diagnostics.items.append(build_unset_variable_diagnostic(COMMAND_LOCATION, name, "the judge's"))
        diagnostics.raise_if_any()

        async def send_all() -> None:
            async with open_run_context(self.project.state_directory / JUDGE_DIRECTORY) as context:
                store = context.store
                with store.create_run(self.arguments_digest, {}) as run_number:
                    pass  # These runs have no summary.
                async with open_judges(models, self.spend, store, run_number, cap.usd, lane, self.notices) as judges:
                    await map_judge_requests(
                        partial(send_request, judges),
                        items,
                        concurrency=options.concurrency or lane.concurrency,
                        on_error=lambda _, error: self._record_error(error),
                    )

        run_event_loop(send_all())

    def _record_error(self, error: TrialError | InvalidVerdictError) -> None:
        if isinstance(error, InvalidVerdictError):
            self.unanswered.unreadable += 1
            self.error_details.setdefault(str(error), error.reply)
        elif error.cause is Cause.BUDGET:
            self.unanswered.capped += 1
            self.error_details.setdefault("the cap was reached; raise --max-cost", "")
        else:
            self.unanswered.no_reply += 1
            self.error_details.setdefault(error.cause.description, error.detail)
