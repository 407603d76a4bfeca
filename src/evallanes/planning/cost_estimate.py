"""Estimates the worst-case cost of a plan's trials, and serializes the plan for `--plan`."""

from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from evallanes.common.money import to_pico, to_usd
from evallanes.config.messages import has_only_text
from evallanes.gateway.live import DEFAULT_CODING_OUTPUT_TOKENS, DEFAULT_OUTPUT_TOKENS, HIDDEN_INPUT_TOKENS
from evallanes.gateway.routing import Route
from evallanes.loading.scenario import build_template_variables
from evallanes.parsing.system_prompt import render_system_prompt
from evallanes.parsing.templates import Variables
from evallanes.planning.bundle import build_bundle
from evallanes.planning.digests import compute_digest
from evallanes.planning.plan import Plan, Trial
lazy from evallanes.checks.model_graded import ModelGradedExpectation
lazy from evallanes.planning.simulated_user import estimate_user_cost, get_max_turns

# The judge's tokenizer may differ from the agent's. At worst it uses one token for each byte of the answer.
_MAX_BYTES_PER_TOKEN = 8
_PASSAGE_TAG_BYTES = 40
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def estimate_judge_worst_cases(
    trial: Trial, variables: Variables, answer_tokens: int
) -> dict[ModelGradedExpectation, int]:
    """Return each judge check's maximum cost in picodollars, for an answer of `answer_tokens` to `trial`."""
    scenario = trial.group.scenario
    prompt = scenario.render_prompt(variables)
    costs = {}
    for judge in scenario.model_graded_expectations:
        check = judge.build_check(variables)
        context_tokens = _measure_known_context(trial, variables) if judge.reads_context else 0
        costs[judge] = judge.model.compute_max_cost(check.build_prompt(prompt, ""), answer_tokens + context_tokens)
        if judge.embedding_model and judge.model.route:
            question_tokens = _MAX_BYTES_PER_TOKEN * _get_output_limit(judge.model.route, is_chat=True)
            costs[judge] += judge.embedding_model.compute_max_cost(
                check.build_embedding_prompt(prompt), question_tokens
            )
    return costs


def _measure_known_context(trial: Trial, variables: Variables) -> int:
    """Return an upper bound in tokens of the part of `context` that is known before `trial` runs."""
    scenario = trial.group.scenario
    texts = [render_system_prompt(trial.candidate.agent.system, variables), *scenario.render_context(variables)]
    attachment_bytes = sum(path.stat().st_size for path in scenario.render_attachments(variables))
    return len(to_json(texts)) + _PASSAGE_TAG_BYTES * len(texts) + attachment_bytes


def serialize_plan(plan: Plan) -> Iterator[bytes]:
    """Yield `plan` as JSON, one trial per line. The output contains only names and numbers."""
    bundle, selection = build_bundle(plan.selection.unsharded or plan), plan.selection
    agent_bounds = [_estimate_agent_cost(plan, trial) for trial in plan.iter_trials()]
    judge_bounds = [_estimate_judge_cost(plan, trial) for trial in plan.iter_trials()]
    user_bounds = [_estimate_user_cost(plan, trial) for trial in plan.iter_trials()]
    bounds = [_sum_bounds(parts) for parts in zip(agent_bounds, judge_bounds, user_bounds, strict=True)]
    total = _to_optional_usd(_sum_bounds(bounds))
    is_capped = not plan.options.lane.is_live or all(candidate.agent.is_metered for candidate in plan.candidates)
    run = {
        "lane": plan.options.lane,
        "bundle_id": compute_digest(bundle),
        "bundle": bundle,
        "date": selection.day,
        "week": selection.week,
        "shard": plan.options.shard and "{}/{}".format(*plan.options.shard),
        "planned": len(bounds),
        "cap_usd": plan.cap.usd,
        "requests_per_minute": {name: limits.requests_per_minute for name, limits in plan.lane.providers.items()},
        "uncapped_worst_case_usd": total,
        "agent_worst_case_usd": _to_optional_usd(_sum_bounds(agent_bounds)),
        "judge_worst_case_usd": _to_optional_usd(_sum_bounds(judge_bounds)),
        "user_worst_case_usd": _to_optional_usd(_sum_bounds(user_bounds)),
        "worst_case_usd": (plan.cap.usd if total is None else min(total, plan.cap.usd)) if is_capped else None,
    }
    yield b'{"format": 1,\n "run": %s,\n "trials": [' % to_json(run)
    slots = (plan.lane.schedule and plan.lane.schedule.slots) or {}
    slot_fields = {name: {"slot": key, "tier": slot.tier} for key, slot in slots.items() for name in slot.candidates}
    for index, (trial, bound) in enumerate(zip(plan.iter_trials(), bounds, strict=True)):
        result = trial.create_result(None)
        names = {key: getattr(result, key) for key in ("suite", "scenario", "row", "candidate", "fault", "repeat")}
        entry = {
            "id": compute_digest(plan.lane.seed, selection.week, names),
            **names,
            **slot_fields.get(result.candidate, {}),
        }
        yield (b",\n" if index else b"\n") + to_json(entry | {"worst_case_usd": _to_optional_usd(bound)})
    yield b"\n]}\n"


def estimate_worst_case(plan: Plan) -> int | None:
    """Return the maximum cost of `plan` in picodollars, judges included, or None if only the cap bounds it."""
    return _sum_bounds(
        [
            estimate(plan, trial)
            for trial in plan.iter_trials()
            for estimate in (_estimate_agent_cost, _estimate_judge_cost, _estimate_user_cost)
        ]
    )


def estimate_trial_worst_case_usd(plan: Plan, trial: Trial) -> float | None:
    """Return the maximum cost of `trial`, judges included, or None if only the cap bounds it."""
    estimators = _estimate_agent_cost, _estimate_judge_cost, _estimate_user_cost
    return _to_optional_usd(_sum_bounds([estimate(plan, trial) for estimate in estimators]))


def _sum_bounds(bounds: Sequence[int | None]) -> int | None:
    return None if None in bounds else sum(filter(None, bounds))


def _to_optional_usd(pico: int | None) -> float | None:
    return None if pico is None else to_usd(pico)


def _estimate_judge_cost(plan: Plan, trial: Trial) -> int | None:
    if trial.is_skipped:
        return 0
    scenario, route = trial.group.scenario, trial.candidate.route
    models = [model for judge in scenario.model_graded_expectations for model in judge.models]
    pricings = [model.route.pricing for model in models if model.route]
    if all(pricing.is_free for pricing in pricings):
        return 0

    windows = [pricing.context_window or 0 for pricing in pricings if not pricing.is_free]
    if route and _is_single_call(trial):
        answer_tokens = _MAX_BYTES_PER_TOKEN * _get_output_limit(route, is_chat=True)
    elif all(windows):
        answer_tokens = max(windows)
    else:
        return None
    return sum(
        estimate_judge_worst_cases(
            trial, build_template_variables(scenario.get_row(trial.row_index)), answer_tokens
        ).values()
    )


def _estimate_user_cost(plan: Plan, trial: Trial) -> int | None:
    return estimate_user_cost(trial) if trial.group.scenario.user else 0


def _is_single_call(trial: Trial) -> bool:
    settings = trial.group.scenario.settings
    return not (trial.candidate.agent.calls_over_http or settings.tools or settings.steps or settings.user)


def _estimate_agent_cost(plan: Plan, trial: Trial) -> int | None:
    if trial.is_skipped:
        return 0
    agent, route = trial.candidate.agent, trial.candidate.route
    if plan.options.lane.is_live and not agent.is_metered:
        return None
    if route is None or route.pricing.is_free:
        return 0
    if route.params.keys() & {"tools", "web_search_options", "plugins", "mcp_servers", "prediction", "audio"}:
        return None  # The request's size and output limit do not bound these.
    scenario, pricing = trial.group.scenario, route.pricing
    settings, output_tokens = scenario.settings, _get_output_limit(route, is_chat=not agent.calls_over_http)
    variables = build_template_variables(scenario.get_row(trial.row_index))
    messages = scenario.render_messages(variables)
    if _is_single_call(trial) and has_only_text(messages or ()) and not scenario.render_attachments(variables):
        prompt = messages or scenario.render_prompt(variables)
        request = to_json([prompt, render_system_prompt(agent.system, variables), route.params])
        return pricing.compute_max_cost(len(request) + HIDDEN_INPUT_TOKENS, output_tokens)
    if not pricing.context_window:
        return None
    call_cost = pricing.compute_max_cost(pricing.context_window, output_tokens)
    default_calls = agent.max_requests * (get_max_turns(trial) if scenario.user else 1)
    max_calls = settings.max_requests or agent.candidate.max_requests or default_calls
    # An external agent program may also make auxiliary calls, which `max_requests` does not count.
    bounds = [] if agent.calls_over_http else [max_calls * call_cost]
    if budget := plan.lane.budgets.get(trial.candidate.id):
        if budget.cost_usd:
            bounds.append(to_pico(budget.cost_usd) + call_cost)
        if tokens := budget.tokens:
            bounds.append(max(pricing.compute_max_cost(tokens, 0), pricing.compute_max_cost(0, tokens)) + call_cost)
    return min(bounds, default=None)


def _get_output_limit(route: Route, *, is_chat: bool) -> int:
    requested_limits = [value for name in _LIMIT_FIELDS if isinstance(value := route.params.get(name), int)]
    return route.output_limit or max(
        requested_limits, default=DEFAULT_OUTPUT_TOKENS if is_chat else DEFAULT_CODING_OUTPUT_TOKENS
    )
