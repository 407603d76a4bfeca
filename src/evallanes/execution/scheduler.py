"""Orders a run's trials, and selects the next one to start."""

import random
from array import array
from collections import deque
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field
from math import ceil

from evallanes.planning.plan import Plan
lazy from evallanes.agents.pool.agent import PooledAgent


@dataclass(slots=True, eq=False)
class EndpointQueue:
    """The pending trials of one endpoint, as ranks in the schedule's order."""

    ranks: deque[int] = field(default_factory=deque)
    running_count: int = 0


class Schedule:
    """The trials of `plan` that are not in `finished_indexes`, in an order that `seed` determines.

    Each case runs on all its candidates consecutively, so a cap truncates them evenly. An endpoint gets at most an
    equal share of `concurrency`, so a slow one cannot occupy every worker.
    """

    def __init__(self, plan: Plan, finished_indexes: Container[int], seed: int, concurrency: int) -> None:
        self._concurrency = concurrency
        self._order = array("q")
        queues_by_endpoint: dict[Hashable, EndpointQueue] = {}
        queues = {
            candidate: queues_by_endpoint.setdefault(candidate.route and candidate.route.endpoint_key, EndpointQueue())
            for candidate in plan.candidates
        }
        selected_indexes = plan.positions if isinstance(plan.positions, range) else set(plan.positions)
        end = plan.positions[-1] + 1 if plan.positions else 0
        cases = [
            (start, group.candidates)
            for group in plan.groups
            for start in range(group.start, min(group.end, end), len(group.candidates))
        ]
        random.Random(seed).shuffle(cases)
        for rotation, (start, candidates) in enumerate(cases, seed):
            for offset in range(len(candidates)):
                candidate_index = (rotation + offset) % len(candidates)
                if (trial_index := start + candidate_index) in selected_indexes and trial_index not in finished_indexes:
                    queues[candidates[candidate_index]].ranks.append(len(self._order))
                    self._order.append(trial_index)
        self._pending_queues = [queue for queue in queues_by_endpoint.values() if queue.ranks]
        if not (plan.options.lane.is_live or plan.options.record):
            self._group_by_agent(plan)

    def _group_by_agent(self, plan: Plan) -> None:
        """Run each agent's trials consecutively if the worker pool would otherwise keep reloading the agents."""
        agents = [candidate.agent for candidate in plan.candidates if candidate.agent.calls_over_http]
        identities = dict.fromkeys(agent.identity for agent in agents if isinstance(agent, PooledAgent))
        if len(identities) <= self._concurrency:
            return
        identity_ranks = {identity: rank for rank, identity in enumerate(identities)}

        def get_identity_rank(rank: int) -> int:
            agent = plan.get_trial(self._order[rank]).candidate.agent
            return identity_ranks[agent.identity] if isinstance(agent, PooledAgent) else -1

        for queue in self._pending_queues:
            queue.ranks = deque(sorted(queue.ranks, key=get_identity_rank))

    def __len__(self) -> int:
        return len(self._order)

    def pop_trial(self) -> tuple[int, EndpointQueue] | None:
        """Return the next trial's index and queue, or None. The caller decrements `running_count` when it ends."""
        if not self._pending_queues:
            return None
        queue = self._pending_queues[0] if len(self._pending_queues) == 1 else self._select_available_queue()
        queue.running_count += 1
        trial_index = self._order[queue.ranks.popleft()]
        if not queue.ranks:
            self._pending_queues.remove(queue)
        return trial_index, queue

    def _select_available_queue(self) -> EndpointQueue:
        # Rounded up, the shares cover every worker, so an idle worker always finds a queue.
        max_running = ceil(self._concurrency / len(self._pending_queues))
        available_queues = (queue for queue in self._pending_queues if queue.running_count < max_running)
        return min(available_queues, key=lambda queue: queue.ranks[0])


class SequentialSchedule(Schedule):
    """Starts `trial_indexes` in the given order, with no limit per endpoint."""

    def __init__(self, trial_indexes: Iterable[int]) -> None:
        self._queue = EndpointQueue(deque(trial_indexes))

    def __len__(self) -> int:
        return len(self._queue.ranks)

    def pop_trial(self) -> tuple[int, EndpointQueue] | None:
        return (self._queue.ranks.popleft(), self._queue) if self._queue.ranks else None
