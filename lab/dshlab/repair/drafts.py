"""The copies of a log that a repair makes. They hold the conversation, so none may outlive it."""

from contextlib import ExitStack
from pathlib import Path

from dshlab.log.errors import LabError


class Drafts(ExitStack):
    """Private files under `parent`, by default the temporary folder. A healthy log needs none."""

    def __init__(self, parent: Path | None = None) -> None:
        super().__init__()
        self._parent = parent
        self._folder: Path | None = None
        self._count = 0

    def new_file(self) -> Path:
        from dshlab.scratch import scratch_folder

        try:
            self._folder = self._folder or self.enter_context(scratch_folder(self._parent))
        except LabError as error:  # So that it is reported as any other failed write.
            raise OSError(str(error).removesuffix(".")) from None
        self._count += 1
        path = self._folder / f"draft-{self._count}"
        path.touch(0o600, exist_ok=False)
        return path

    def discard(self, path: Path) -> None:
        """Free the room early, if the file is one of these."""
        if path.parent == self._folder:
            path.unlink()
