"""Detects a candidate whose agent never calls the candidate's `model`, so that its results name the wrong model."""

from collections import defaultdict

from evallanes.common.errors import is_private_output_allowed
from evallanes.common.text import escape_control_characters, format_truncated_list
from evallanes.gateway.route_selection import is_candidate_model
from evallanes.gateway.routing import Route
from evallanes.gateway.types import Request

_MAX_LISTED_MODELS = 3


class RequestedModels:
    """The models that each candidate's agent requested in a run's conversations."""

    def __init__(self) -> None:
        self.matched_ids: set[str] = set()
        self.other_models: dict[str, set[str]] = defaultdict(set)

    def list_notices(self) -> list[str]:
        """Return a notice for each candidate that requested only other models, which a CI log does not name."""
        notices = []
        for candidate_id in sorted(self.other_models.keys() - self.matched_ids):
            names = format_truncated_list(sorted(self.other_models[candidate_id]), _MAX_LISTED_MODELS)
            suffix = f", only {escape_control_characters(names)}" if is_private_output_allowed() else ""
            notices.append(
                f"The agent of '{candidate_id}' never called the candidate's `model`{suffix}. "
                "That key does not change which model an agent calls: set it to the one in the agent's code."
            )
        return notices


class ModelTracker:
    """Adds the models of one attempt, at the candidate with `candidate_id` and `route`, to the run's `models`."""

    def __init__(self, models: RequestedModels, candidate_id: str, route: Route) -> None:
        self._models, self._candidate_id, self._route = models, candidate_id, route
        self.has_match: bool | None = None
        """Whether a request named the candidate's model. None until one names any."""

    def add_request(self, request: Request) -> None:
        """Note the model of `request`."""
        if self.has_match or request.is_side_call or not request.protocol.is_conversational:
            return
        if is_candidate_model(self._route, request):
            self.has_match = True
            self._models.matched_ids.add(self._candidate_id)
        elif request.model:
            self.has_match = False
            self._models.other_models[self._candidate_id].add(request.model[:100])
