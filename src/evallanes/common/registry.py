"""Looks up extension classes by name: built-in classes first, then other packages' entry points."""

import pkgutil
lazy from importlib.metadata import entry_points

from evallanes.common.errors import InvalidSettingError


class Registry[KindT]:
    """Subclasses of `base`, from `built_in` (name to "module:Class") and from the entry point `group`."""

    def __init__(self, group: str, base: type[KindT], built_in: dict[str, str]) -> None:
        self.built_in = built_in
        self._group = group
        self._base = base
        self._built_in_classes: dict[str, type[KindT]] = {}

    def find_class(self, name: str) -> type[KindT] | None:
        """Import and return the class registered as `name`, or None. No other class is imported."""
        if name in self._built_in_classes:
            return self._built_in_classes[name]
        target = self.built_in.get(name) or self._read_entry_points().get(name)
        if target is None:
            return None
        hint = f"Fix or uninstall the package whose '{self._group}' entry point names {target}."
        try:
            extension_class = pkgutil.resolve_name(target)
        except Exception as error:
            raise InvalidSettingError(f"'{name}' cannot be imported", hint, private=repr(error)) from None
        if not (isinstance(extension_class, type) and issubclass(extension_class, self._base)):
            raise InvalidSettingError(f"'{name}' is not a subclass of {self._base.__name__}", hint)
        if name in self.built_in:
            self._built_in_classes[name] = extension_class
        return extension_class

    def list_names(self) -> list[str]:
        """Return the built-in names, followed by the entry points' names."""
        return [*self.built_in, *self._read_entry_points()]

    def _read_entry_points(self) -> dict[str, str]:
        return {entry_point.name: entry_point.value for entry_point in entry_points(group=self._group)}
