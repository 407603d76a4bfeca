"""The values in docs/reference/limits.md equal the limits that the source enforces."""

import pkgutil
import re

from support.project import REPOSITORY

from evallanes.common.json_codec import decode_json

LIMIT_NAMES = """
    parsing.text_file:MAX_DOCUMENT_CHARACTERS parsing.text_file:MAX_STREAMED_CHARACTERS
    parsing.text_file:MAX_LINE_CHARACTERS parsing.xlsx:MAX_UNPACKED_BYTES parsing.xlsx:MAX_ROWS
    parsing.yaml_loader:MAX_VALUES parsing.tables:MAX_JSON_CONTAINERS parsing.text_file:MAX_NESTING
    parsing.yaml_loader:MAX_ALIASED_VALUES parsing.yaml_loader:MAX_ALIASED_CHARACTERS parsing.tables:MAX_INVALID_ROWS
    parsing.dataset:MAX_ROW_NAME_CHARACTERS store.results_json:MAX_BYTES store.archive.reader:MAX_ARCHIVE_BYTES
    agents.coding.captured_stream:MAX_FILE_BYTES
    loading.attachments:MAX_ATTACHMENTS loading.attachments:MAX_ATTACHMENT_BYTES

    parsing.templates:MAX_TAGS parsing.template_sandbox:MAX_OUTPUT_LENGTH
    parsing.template_sandbox:MAX_INTERMEDIATE_LENGTH parsing.template_sandbox:MAX_DIGITS
    parsing.template_sandbox:MAX_SECONDS reporting.html.overrides:MAX_PAGE_SECONDS
    reporting.html.overrides:MAX_PAGE_LENGTH reporting.html.overrides:MAX_REPORT_SECONDS
    reporting.html.overrides:MAX_REPORT_LENGTH parsing.patterns:MAX_EXPANDED_LENGTH parsing.patterns:MAX_MATCH_SECONDS
    parsing.schema_keywords:MAX_SECONDS config.candidate:MAX_PATTERNS config.candidate:MAX_PATTERN_CHARACTERS
    checks.judge:MAX_RUBRIC_CHARACTERS parsing.expressions:MAX_EXPRESSION_LENGTH results.metrics:MAX_METRIC_NAME_LENGTH
    checks.classification:MAX_LABEL_LENGTH

    gateway.upstream:MAX_REPLY_BYTES gateway.model_routes:MAX_REQUEST_BYTES
    gateway.forward_proxy.forwarder:MAX_HEADER_BYTES recording.http.capture:MAX_RECORDED_HTTP_BYTES
    recording.serialization:MAX_DELTA_BYTES
    gateway.protocols.bedrock.framing:_MAX_FRAME_BYTES gateway.protocols.body_fields:_MAX_TOKEN_COUNT
    gateway.bounds.media:MAX_PDF_STREAM_BYTES gateway.bounds.media:MAX_PDF_SECONDS
    gateway.protocols.embeddings:MAX_SCRIPTED_INPUTS gateway.protocols.embeddings:MAX_SCRIPTED_DIMENSIONS
    execution.pooled_workers:MAX_IMPORT_REQUESTS gateway.channel:MAX_SIDE_CALLS
    tools.executor:MAX_CALLS pyworker.process:MAX_RESPONSE_BYTES pyworker.process:MAX_RESPONSE_BYTES
    agents.http.client:MAX_REPLY_BYTES sandbox.base:MAX_OUTPUT_BYTES agents.coding.session:MAX_STREAM_BYTES
    sandbox.base:MAX_OUTPUT_BYTES file_contains json_depth trace.sidecar:MAX_BYTES

    planning.builder:MAX_TRIALS config.suite:MAX_REPEATS config.steps:MAX_STEPS
    checks.classification:MAX_LABELS agents.environment:MAX_ALLOWED_HOSTS
    loading.marks:MAX_TAGS_PER_CASE loading.marks:MAX_TAG_CHARACTERS loading.marks:MAX_REASON_CHARACTERS
    loading.row_checks:MAX_CHECKS_PER_ROW loading.candidate_expansion:MAX_EXPANDED_CANDIDATES
    config.simulated_user:MAX_USER_TURNS config.simulated_user:MAX_USER_TEXT_CHARACTERS
    store.archive.keys:MAX_RECIPIENTS watch.snapshot:MAX_FILES promptfoo.variables:MAX_TESTS
    promptfoo.variables:MAX_VARIABLE_CHARACTERS promptfoo.translator:MAX_OPTION_SETS
    parsing.embedded_json:MAX_OBJECT_STARTS planning.rotation:MAX_SLOTS
    planning.rotation:MAX_SAMPLED_FROM config.traceability:MAX_FINDINGS judge_tools.agreement:MAX_EXAMPLES
    sampling.selection:MAX_MODELS config.criteria:MAX_CRITERIA_PER_LIST

    workspace.web.uploads:MAX_UPLOAD_BYTES workspace.web.app:MAX_BODY_BYTES workspace.job_planning:MAX_TRIALS
"""
"""One name for each row of the page, in the page's order."""
UNIT_MULTIPLIERS = {"": 1, "s": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def get_enforced_limit(name):
    if name == "file_contains":
        return get_enforced_limit("checks.workspace:_MAX_FILE_MEBIBYTES") * 2**20
    if name == "json_depth":  # The JSON library enforces this limit and has no constant for it.
        for depth in range(1, 1000):
            try:
                decode_json(b"[" * depth + b"1" + b"]" * depth)
            except ValueError:
                return depth - 1
    return pkgutil.resolve_name(f"evallanes.{name}")


def test_documented_limits_equal_enforced_limits():
    page = (REPOSITORY / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\| ([^|]+) \| ([\d,]+) ?(\w*) \|", page, re.MULTILINE)
    documented = [(label, int(value.replace(",", "")) * UNIT_MULTIPLIERS[unit]) for label, value, unit in rows]
    assert documented == [
        (label, get_enforced_limit(name)) for (label, _), name in zip(documented, LIMIT_NAMES.split(), strict=True)
    ]
