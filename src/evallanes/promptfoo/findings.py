"""What an import reports: the parts that it did not translate, and those that behave differently."""

from dataclasses import dataclass
from enum import Enum, auto

from evallanes.common.errors import SourceLocation


class FindingKind(Enum):
    """Only `UNTRANSLATED` makes an import partial."""

    UNTRANSLATED = auto()
    DIFFERENCE = auto()


@dataclass(frozen=True, slots=True)
class Finding:
    """`message` is a lowercase phrase and `hint` a sentence. Neither quotes a prompt or a variable's value."""

    kind: FindingKind
    location: SourceLocation
    message: str
    hint: str


class UntranslatableError(Exception):
    """The value at `location` has no evallanes form. `hint` names the nearest alternative."""

    def __init__(self, location: SourceLocation, message: str, hint: str) -> None:
        super().__init__(message)
        self.finding = Finding(FindingKind.UNTRANSLATED, location, message, hint)


class FindingCollector:
    """Collects findings in order, without duplicates."""

    def __init__(self) -> None:
        self.items: dict[Finding, None] = {}

    def add(self, finding: Finding) -> Finding:
        """Add and return `finding`."""
        self.items[finding] = None
        return finding

    def add_untranslated(self, location: SourceLocation, message: str, hint: str) -> Finding:
        """Report a part that has no translation, which makes the import partial."""
        return self.add(Finding(FindingKind.UNTRANSLATED, location, message, hint))

    def add_difference(self, location: SourceLocation, message: str, hint: str) -> Finding:
        """Report a translated part that behaves differently in evallanes."""
        return self.add(Finding(FindingKind.DIFFERENCE, location, message, hint))

    @property
    def is_partial(self) -> bool:
        """Whether any part has no translation."""
        return any(finding.kind is FindingKind.UNTRANSLATED for finding in self.items)
