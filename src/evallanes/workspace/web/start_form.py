"""Converts between the fields of the start forms and requests."""

import uuid
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.datastructures import FormData

from evallanes.config.criteria import DEFAULT_CRITERIA
from evallanes.workspace.capabilities import Profile, WorkerCapabilities
from evallanes.workspace.requests import EvaluationRequest, RequestRejectedError, RunRequest, SamplingRequest
from evallanes.workspace.views import WorkerView

_FREE_TEXT_CRITERIA = ("contains", "not_contains", "judge")
_PROFILE_KINDS = {"suites": "suite", "candidates": "candidate", "log": "log"}


def build_initial_form(worker: WorkerView, previous_request: EvaluationRequest | None) -> FormData:
    """Return the field values for `worker`: those of `previous_request`, or else the defaults.

    By default, a list with only one ready profile has it selected.
    """
    values: dict[str, Any] = {"lane": "live", "repeats": 1, "latest": 100}
    values.update(DEFAULT_CRITERIA.items())
    for field_name, profiles in _get_profiles(worker.offer).items():
        ready_names = [profile.name for profile in profiles if profile.state == "ready"]
        values[field_name] = ready_names if len(ready_names) == 1 else []
    if previous_request:
        values |= previous_request.model_dump(exclude_defaults=True, exclude={"criteria", "digest"})
    if isinstance(previous_request, SamplingRequest):
        criteria = [(criterion.kind, getattr(criterion, criterion.kind)) for criterion in previous_request.criteria]
        values |= dict(criteria) | {"models": ", ".join(previous_request.models)}
        values["usual"] = [kind for kind, _ in criteria if kind in DEFAULT_CRITERIA]
        for text_kind in _FREE_TEXT_CRITERIA:
            values[text_kind] = "\n".join(text for kind, text in criteria if kind == text_kind)
    values |= {"worker": worker.id, "request_id": uuid.uuid4().hex, "versions": _encode_versions(worker.offer)}
    return FormData(
        [
            (name, f"{item:.12g}" if isinstance(item, float) else str(item))
            for name, value in values.items()
            for item in (value if isinstance(value, list) else [value])
        ]
    )


def _get_profiles(capabilities: WorkerCapabilities) -> dict[str, list[Profile]]:
    return {"suites": capabilities.suites, "candidates": capabilities.candidates, "log": capabilities.logs}


def _encode_versions(capabilities: WorkerCapabilities) -> str:
    return urlencode(_list_versions(capabilities))


def _list_versions(capabilities: WorkerCapabilities) -> dict[str, str]:
    """Return the digest of each profile, keyed by field and name, and the worker's limit."""
    return {"limit": str(capabilities.max_cost_usd)} | {
        f"{field_name} {profile.name}": str(profile.digest)
        for field_name, profiles in _get_profiles(capabilities).items()
        for profile in profiles
    }


def list_changes(form: FormData, capabilities: WorkerCapabilities) -> list[str]:
    """Name the profiles selected in `form`, and the limit, if they differ in `capabilities` since it was opened."""
    previous_versions, versions = dict(parse_qsl(str(form.get("versions", "")))), _list_versions(capabilities)
    labels = {
        f"{field_name} {name}": f"the {kind} '{name}'"
        for field_name, kind in _PROFILE_KINDS.items()
        for name in form.getlist(field_name)
    }
    labels["limit"] = "the worker's cost limit"
    return [
        label
        for key, label in labels.items()
        if key in previous_versions and previous_versions[key] != versions.get(key)
    ]


def _get_nonempty_fields(form: FormData, *names: str) -> dict[str, Any]:
    return {name: form[name] for name in names if form.get(name)}


def parse_run_request(form: FormData) -> RunRequest:
    """Return the request in `form`. Raises `RequestRejectedError` or `ValidationError`."""
    selected_names = {name: form.getlist(name) for name in ("suites", "candidates")}
    if not all(selected_names.values()):
        raise RequestRejectedError("invalid", "Choose at least one suite and one candidate.")
    return RunRequest.model_validate(
        selected_names | _get_nonempty_fields(form, "worker", "repeats", "lane", "max_cost_usd", "check_first")
    )


def parse_sampling_request(form: FormData) -> SamplingRequest:
    """Return the request in `form`. Raises `RequestRejectedError` or `ValidationError`."""
    criteria: list[dict[str, object]] = [
        {kind: True if kind == "reply_present" else form.get(kind, "")}
        for kind in DEFAULT_CRITERIA
        if kind in form.getlist("usual")
    ]
    for kind in _FREE_TEXT_CRITERIA:
        criteria += [{kind: line.strip()} for line in str(form.get(kind, "")).splitlines() if line.strip()]
    if not form.get("log"):
        raise RequestRejectedError("invalid", "Choose a log.")
    models = [name for entry in str(form.get("models", "")).split(",") if (name := entry.strip())]
    fields = _get_nonempty_fields(form, "worker", "log", "latest", "max_cost_usd", "skip_bad_lines")
    return SamplingRequest.model_validate(fields | {"criteria": criteria, "models": models})
