"""The files of an import, which are written together or not at all."""

import os
import shutil
import tempfile
from importlib.resources import files
from pathlib import Path

from evallanes.common.filesystem import translate_write_errors


class OutputFiles:
    """The text of each file in the new `directory`, by name. The suite is there too, so it refers to them by name."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.texts: dict[str, str] = {}

    def add_file(self, name: str, text: str) -> str:
        """Add the file `name`, replacing one that was added before, and return `name`."""
        self.texts[name] = text
        return name

    def add_adapter(self, name: str) -> str:
        """Add a copy of the file `name` in this package's adapters/ directory, and return `name`."""
        if name not in self.texts:
            self.texts[name] = (files(__package__) / "adapters" / name).read_text(encoding="utf-8")
        return name

    def get_relative_path(self, path: Path) -> str:
        """Return the path by which an output file refers to the existing file `path`."""
        return Path(os.path.relpath(path, self.directory)).as_posix()

    def write_all(self, other_texts: dict[Path, str]) -> None:
        """Create `directory` in one rename, and then the files in `other_texts`. Raises `StorageWriteError`."""
        with translate_write_errors(str(self.directory)):
            self.directory.parent.mkdir(parents=True, exist_ok=True)
            staging_directory = Path(tempfile.mkdtemp(prefix=".import-", dir=self.directory.parent))
            try:
                (output_directory := staging_directory / "output").mkdir()
                for name, text in self.texts.items():
                    (output_directory / name).write_text(text, encoding="utf-8", errors="replace", newline="")
                output_directory.rename(self.directory)
            finally:
                shutil.rmtree(staging_directory)
            for path, text in other_texts.items():
                path.write_text(text, encoding="utf-8")
