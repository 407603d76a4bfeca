"""Resolves the live lane's routes concurrently with the import of the HTTP client and the engine."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module

from evallanes.common.errors import Diagnostic, DiagnosticCollector
from evallanes.common.forking import compute_in_fork
from evallanes.gateway.routing import Route, resolve_route
from evallanes.loading.candidate import LoadedCandidate, attach_location

# Together these take at least as long to import as the price list, which only the child process needs.
_LIVE_RUN_MODULES = ("evallanes.gateway.live", "evallanes.execution.driver")


def resolve_routes(candidates: Sequence[LoadedCandidate], diagnostics: DiagnosticCollector) -> None:
    """Set the route of each of `candidates` that has a model."""
    model_candidates = [candidate for candidate in candidates if candidate.agent.candidate.model]
    routes, route_diagnostics = _compute_while_importing(
        _LIVE_RUN_MODULES, partial(_resolve_by_index, model_candidates)
    )
    diagnostics.items += route_diagnostics
    for index, route in routes.items():
        model_candidates[index].route = route


def _resolve_by_index(candidates: Sequence[LoadedCandidate]) -> tuple[dict[int, Route], list[Diagnostic]]:
    routes, diagnostics = {}, DiagnosticCollector()
    for index, candidate in enumerate(candidates):
        with diagnostics.collect_errors(), attach_location(candidate.node):
            routes[index] = resolve_route(candidate.agent.candidate, os.environ)
    return routes, diagnostics.items


def _compute_while_importing[ResultT](modules: Sequence[str], compute: Callable[[], ResultT]) -> ResultT:
    if all(module in sys.modules for module in modules):
        return compute()
    return compute_in_fork(compute, lambda: list(map(import_module, modules)))
