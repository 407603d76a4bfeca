"""Names the criteria of a private sampling report by their text. Published reports never contain that text."""

from collections.abc import Sequence
from copy import replace

from evallanes.config.criteria import Criterion
from evallanes.results.sampling import SamplingResult

_MAX_TEXT_CHARACTERS = 80
_PREFIXES = {"contains": "contains", "not_contains": "does not contain", "judge": "judge:"}


def rename_criteria(sampling: SamplingResult, criteria: Sequence[Criterion]) -> None:
    """Replace generated ids in `sampling`, such as `contains-2`, with the text of the requested `criteria`."""
    names: dict[str, str] = {}
    for info, criterion in zip(sampling.criteria, criteria, strict=False):
        if criterion.kind in _PREFIXES and not criterion.id:
            text = getattr(criterion, criterion.kind)
            excerpt = text if len(text) <= _MAX_TEXT_CHARACTERS else f"{text[:_MAX_TEXT_CHARACTERS]}…"
            name = f"{_PREFIXES[criterion.kind]} “{excerpt}”"
            names[info.id] = f"{name} ({info.id})" if name in names.values() else name
    sampling.criteria = [replace(info, id=names.get(info.id, info.id)) for info in sampling.criteria]
    for cohort in sampling.cohorts:
        cohort.commonest_fault = names.get(cohort.commonest_fault or "", cohort.commonest_fault)
        for result in cohort.criteria:
            result.id = names.get(result.id, result.id)
