"""The sentences that forms show for invalid values."""

import pytest
from pydantic import ValidationError
from starlette.datastructures import FormData

VALID_FIELDS = {"worker": "w", "suites": "s", "candidates": "c", "log": "l"}


@pytest.mark.parametrize(
    ("parser_name", "fields", "expected_message"),
    [
        ("parse_run_request", {"repeats": "1.5"}, "The number of repeats must be a whole number."),
        ("parse_run_request", {"max_cost_usd": "1e9"}, "The cap must be at most 1,000,000."),
        ("parse_run_request", {"lane": "x"}, "The lane must be 'live', 'deterministic' or 'chaos'."),
        ("parse_sampling_request", {"latest": "5000"}, "The number of latest interactions must be at most 1,000."),
        ("parse_sampling_request", {"usual": "error_rate", "error_rate": "5"}, "The error rate must be less than 1."),
        ("parse_sampling_request", {"usual": "latency"}, "The latency must be a number."),
        ("parse_sampling_request", {"contains": "a\n" * 51}, "The list of criteria must have at most 50 entries."),
        ("parse_sampling_request", {"models": "m" * 201}, "A model's name must have at most 200 characters."),
    ],
)
def test_invalid_field_is_named_as_on_page(parser_name, fields, expected_message):
    from evallanes.workspace.web import start_form
    from evallanes.workspace.web.errors import describe_error

    with pytest.raises(ValidationError) as raised:
        getattr(start_form, parser_name)(FormData(VALID_FIELDS | fields))
    assert describe_error(raised.value, is_form=True) == (422, expected_message)
