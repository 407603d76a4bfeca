"""Groups diagnostics by the validation category that found them."""

from collections.abc import Iterator
from contextlib import contextmanager

from evallanes.common.errors import Diagnostic, InputError
from evallanes.loading.candidate import attach_location
from evallanes.parsing.yaml_loader import Node
from evallanes.results.validation import VALIDATION_CATEGORIES, ValidationCategory


class CategorizedDiagnostics:
    """Maps each diagnostic to one category."""

    def __init__(self) -> None:
        self.categories: dict[Diagnostic, ValidationCategory] = {}

    def add(self, category: ValidationCategory, *diagnostics: Diagnostic) -> None:
        """Add `diagnostics` to `category`. A repeated diagnostic moves to the later, more specific category."""
        self.categories.update(dict.fromkeys(diagnostics, category))

    @contextmanager
    def collect_errors(self, category: ValidationCategory, node: Node) -> Iterator[None]:
        """Add the input errors that the block raises to `category`, located at `node` by default."""
        try:
            with attach_location(node):
                yield
        except InputError as error:
            self.add(category, *error.diagnostics)

    def list_by_category(self) -> list[tuple[ValidationCategory, Diagnostic]]:
        """Return each diagnostic with its category, in category order."""
        return [
            (category, diagnostic)
            for category in VALIDATION_CATEGORIES
            for diagnostic, assigned_category in self.categories.items()
            if assigned_category == category
        ]
