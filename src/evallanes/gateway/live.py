"""The reply source that calls a real provider, with cost reservation, rate limiting and retries."""

import asyncio
import time
from collections.abc import Callable
from math import ceil

from msgspec import Struct, field

from evallanes.common.money import to_pico
from evallanes.gateway.bounds.worst_case import CallBound, bound_call, measure_stored_items, profile_request
from evallanes.gateway.budget import Account, Budget, CostBound, Reservation
from evallanes.gateway.health import CircuitBreaker, RateLimiter
from evallanes.gateway.max_price import add_max_price
from evallanes.gateway.prices import ModelPricing, find_catalog_pricing
from evallanes.gateway.protocols.body_fields import get_pricing_tier
from evallanes.gateway.protocols.types import STANDARD_TIER, BilledUsage
from evallanes.gateway.retry import ProviderError
from evallanes.gateway.route_selection import select_route
from evallanes.gateway.routing import Route
from evallanes.gateway.script import find_shell_tool
from evallanes.gateway.types import (
    ReplySource,
    Request,
    Response,
    StreamWriter,
    TrialError,
    UsageMeter,
    reject_if_malformed,
)
from evallanes.gateway.upstream import SendState, UpstreamClient, build_payload
from evallanes.results.causes import Cause
lazy from evallanes.gateway.protocols.openai_compaction import MAX_COMPACTION_TOKENS

# Providers add tokens that the request does not show, such as Anthropic's instructions for tool use.
HIDDEN_INPUT_TOKENS = 1024
DEFAULT_OUTPUT_TOKENS = 4096
# An agent with a shell tool reasons at length, and writes entire files in one reply.
DEFAULT_CODING_OUTPUT_TOKENS = 16_384
_MOST_EXPENSIVE_DEPLOYMENT = "azure/o1-pro"


class Endpoint(Struct):
    """The state that all trials share for one model at one URL."""

    rate_limiter: RateLimiter | None
    circuit_breaker: CircuitBreaker = field(default_factory=CircuitBreaker)
    has_reported_usage: bool = False
    extra_input_tokens: int = 0
    max_output_tokens: int = 0
    """Both stay 0 unless the provider has billed more tokens than a call's bound."""
    markup: float = 1
    """Stays 1 unless the provider has charged more than the highest known price of the tokens."""
    max_open_cost: int = 0
    """The highest cost of a call with provider-side tools or stored input that exceeded its bound."""
    stored_tokens: dict[str, int] = {}
    """The size of each response and output item that the provider keeps, by id."""
    deployment_pricing: ModelPricing | None = None
    """The pricing of the most expensive model that a deployment's replies have named."""


class _Call(Struct):
    request: Request
    route: Route
    endpoint: Endpoint
    payload: bytes
    bound: CallBound

    def find_reply_pricing(self, billed_usage: BilledUsage) -> ModelPricing | None:
        route = self.route
        return find_catalog_pricing(f"{route.provider}/{billed_usage.model}") if route.is_priced_by_reply else None

    def get_reserved_pricing(self) -> ModelPricing:
        pricing = self.endpoint.deployment_pricing if self.route.is_priced_by_reply else None
        return pricing if pricing and get_pricing_tier(self.request.body) == STANDARD_TIER else self.route.pricing

    def compute_cost(self, billed_usage: BilledUsage) -> int:
        if pricing := self.find_reply_pricing(billed_usage):
            return pricing.compute_cost(billed_usage)
        # OpenRouter's price depends on the host that it chooses, so its reported cost is authoritative.
        if (
            billed_usage.reported_usd is not None
            and self.route.provider == "openrouter"
            and not self.route.pricing.is_free
        ):
            return to_pico(billed_usage.reported_usd)
        return self.route.pricing.compute_cost(billed_usage)

    def estimate_cost(self) -> CostBound:
        """The bound is recomputed after every wait, since each reply may update the endpoint's limits."""
        endpoint, pricing, has_media = self.endpoint, self.get_reserved_pricing(), self.bound.has_media
        input_tokens = self.bound.input_tokens + endpoint.extra_input_tokens
        output_tokens = max(self.bound.output_tokens, endpoint.max_output_tokens)
        cost = pricing.compute_max_cost(input_tokens, output_tokens, has_media=has_media)
        padding = 0
        if (is_compaction := self.request.protocol.name == "openai-compaction") or not endpoint.has_reported_usage:
            # The padding covers what the bound assumes: a compaction's length, and a deployment's model.
            if self.route.is_priced_by_reply and self.request.protocol.is_conversational:
                pricing = find_catalog_pricing(_MOST_EXPENSIVE_DEPLOYMENT) or pricing
            padded_input = input_tokens + HIDDEN_INPUT_TOKENS
            padded_output = MAX_COMPACTION_TOKENS if is_compaction else output_tokens
            padding = max(0, pricing.compute_max_cost(padded_input, padded_output, has_media=has_media) - cost)
        if (open_cost := self.bound.open_cost) is not None:
            if ceiling_usd := self.route.max_call_cost_usd:
                cost = max(cost, to_pico(ceiling_usd), endpoint.max_open_cost)
            else:
                cost = max(cost + open_cost, endpoint.max_open_cost)
                # Near the cap, calls whose tool results may exceed the assumed size are sent one at a time.
                padding += open_cost if self.bound.is_assumed else 0
        if endpoint.markup > 1:
            cost = ceil(cost * endpoint.markup)
        return CostBound(cost, cost + padding)


class LiveSource(ReplySource):
    """Sends one trial's requests along `route`, and charges them to `account`."""

    name = "live"

    def __init__(
        self,
        route: Route,
        get_endpoint: Callable[[Route], Endpoint],
        upstream: UpstreamClient,
        budget: Budget,
        account: Account,
        max_retries: int,
    ) -> None:
        self._route = route
        self._get_endpoint = get_endpoint
        self._interrupted_breakers: set[CircuitBreaker] = set()
        self._upstream = upstream
        self._budget = budget
        self._account = account
        self._max_retries = max_retries

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        call = self._prepare_call(request)
        circuit_breaker = call.endpoint.circuit_breaker
        circuit_breaker.raise_if_open()
        usage_meter.begin_wait()
        try:
            if not self._account.is_admitted and not call.route.pricing.is_free:
                await self._budget.admit_trial(self._account, call.estimate_cost, may_loop=_has_tools(request))
            await circuit_breaker.begin_call()
        finally:
            usage_meter.end_wait()
        try:
            response = await self._send_with_retries(call, usage_meter, stream_writer)
        except ProviderError as error:
            if error.cause is not Cause.REQUEST_REJECTED:
                circuit_breaker.record_failure(error, is_permanent=error.is_account_error)
            raise
        except asyncio.CancelledError:
            if not request.is_optional:
                self._interrupted_breakers.add(circuit_breaker)
            raise
        else:
            circuit_breaker.record_success()
            return response
        finally:
            circuit_breaker.end_call()

    def close(self, error: TrialError | None) -> TrialError | None:
        if error and error.cause is Cause.PROVIDER_STALLED:
            for circuit_breaker in self._interrupted_breakers:
                circuit_breaker.record_failure(error)
        if not self._account.is_shared:
            self._budget.release_account(self._account, is_finished=error is None)
        return error

    def _prepare_call(self, request: Request) -> _Call:
        route, protocol = select_route(request, self._route), request.protocol
        with reject_if_malformed(request):
            if protocol.is_conversational:
                body = protocol.adapt_request(
                    request.body, route.params, route.limit_field, is_served_by_openai=route.is_served_by_openai
                )
            else:
                body = dict(request.body)
            default_limit = (
                DEFAULT_CODING_OUTPUT_TOKENS
                if find_shell_tool(protocol.get_tool_schemas(body))
                else DEFAULT_OUTPUT_TOKENS
            )
            output_tokens = protocol.apply_limits(
                body, route.limit_field, route.output_limit or default_limit, route.output_limit
            )
            profile = None if route.pricing.is_free else profile_request(protocol.name, body)
        payload, endpoint = build_payload(route, protocol, add_max_price(body, route)), self._get_endpoint(route)
        request_bytes = len(payload) + (HIDDEN_INPUT_TOKENS if _has_tools(request) else 0)
        if profile is None:
            return _Call(request, route, endpoint, payload, CallBound(request_bytes, output_tokens))
        bound = bound_call(profile, route, request_bytes, output_tokens, endpoint.stored_tokens)
        return _Call(request, route, endpoint, payload, bound)

    async def _send_with_retries(
        self, call: _Call, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        delay, retry_count = 0.0, 0
        while True:
            reservation = await self._wait_and_reserve(call, usage_meter, delay)
            send_state, started = SendState(), time.monotonic()
            try:
                if usage_meter.has_agent_ended:
                    raise asyncio.CancelledError
                response = await self._upstream.send_request(
                    call.route, call.request, call.payload, usage_meter, stream_writer, send_state
                )
                if send_state.billed_usage:
                    response.cost = call.compute_cost(send_state.billed_usage)
                    call.endpoint.stored_tokens |= measure_stored_items(
                        call.request.body, response.body, send_state.billed_usage.usage
                    )
                else:
                    response.cost = 0 if reservation is None else None
                return response
            except ProviderError as error:
                usage_meter.exclude_seconds(time.monotonic() - started)
                is_exhausted = retry_count == self._max_retries or not call.endpoint.circuit_breaker.allows_retries
                if is_exhausted or not error.is_retryable or send_state.was_relayed:
                    raise
                delay, retry_count = error.compute_delay(retry_count), retry_count + 1
            finally:
                self._settle_try(call, reservation, send_state, usage_meter)

    async def _wait_and_reserve(self, call: _Call, usage_meter: UsageMeter, delay: float) -> Reservation | None:
        usage_meter.begin_wait()
        try:
            if delay:
                await asyncio.sleep(delay)
            if call.endpoint.rate_limiter:
                await call.endpoint.rate_limiter.acquire(call.endpoint.circuit_breaker)
            call.endpoint.circuit_breaker.raise_if_open()
            if call.route.pricing.is_free:
                return None
            return await self._budget.reserve_cost(self._account, call.request.purpose, call.estimate_cost)
        finally:
            usage_meter.end_wait()

    def _settle_try(
        self, call: _Call, reservation: Reservation | None, send_state: SendState, usage_meter: UsageMeter
    ) -> None:
        cost = None if send_state.may_be_billed else 0
        if billed_usage := send_state.billed_usage:
            cost = call.compute_cost(billed_usage)
            usage_meter.usage.add(billed_usage.usage)
            self._update_endpoint(call, billed_usage, cost)
        if reservation:
            self._budget.settle_reservation(reservation, cost)
            usage_meter.spent += cost or 0
            usage_meter.is_cost_known &= cost is not None

    def _update_endpoint(self, call: _Call, billed_usage: BilledUsage, cost: int) -> None:
        endpoint, usage = call.endpoint, billed_usage.usage
        endpoint.has_reported_usage = True
        if pricing := call.find_reply_pricing(billed_usage):
            known_pricings = pricing, endpoint.deployment_pricing or pricing
            endpoint.deployment_pricing = max(known_pricings, key=lambda known: known.compute_max_cost(1, 1))
        if call.bound.open_cost is not None:
            if cost > call.estimate_cost().bound:
                endpoint.max_open_cost = cost
            return
        if usage.input > call.bound.input_tokens:
            endpoint.extra_input_tokens = max(endpoint.extra_input_tokens, usage.input)
        if usage.output > call.bound.output_tokens:
            endpoint.max_output_tokens = max(endpoint.max_output_tokens, usage.output)
        pricing = call.get_reserved_pricing()
        max_cost = pricing.compute_max_cost(usage.input, usage.output, has_media=call.bound.has_media)
        if cost > max_cost > 0:
            endpoint.markup = max(endpoint.markup, cost / max_cost)


def _has_tools(request: Request) -> bool:
    return any(map(request.body.get, request.protocol.tool_fields))
