"""Asking the real harness whether logs work: the one way, for `scan` and for `repair`."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from textwrap import shorten
from typing import Self

from dshlab.diagnosis.attachments import image_file, vision_model
from dshlab.diagnosis.examination import Diagnosis
from dshlab.diagnosis.findings import Finding
from dshlab.diagnosis.verification import NOT_CHECKED, Verification
from dshlab.harness import Harness, LogRefused, Setup, build_of
from dshlab.harness.adapting import adapt
from dshlab.harness.errors import HarnessError, HarnessUnavailable
from dshlab.log.errors import LabError
from dshlab.log.header import Header
from dshlab.log.text import LogText
from dshlab.progress import progress
from dshlab.scratch import scratch_folder

_LOGS_IN_A_PROCESS = 300  # The harness keeps something of every session that it has opened.
_REASON_WIDTH = 400  # Some are pages of JSON.
# The harness reports a full disk or a lack of memory as it does a bad log.
_OF_THE_MACHINE = re.compile(
    r"\b(ENOSPC|EDQUOT|EMFILE|ENFILE|ENOMEM|EACCES|EROFS|EIO|ERR_WORKER\w+|ERR_ACCESS_DENIED)\b"
    r"|Cannot find (module|package)"
)
_OF_THE_MOCK = ("TRANSPORT", "TIMEOUT")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_QUOTED_NAME = re.compile(r'"[\w:@/.-]{0,80}"', re.ASCII)


class Verifier:
    """Opens copies of logs one after another, in one process for as long as that is sound."""

    def __init__(
        self, release: str | None = None, dsh: Path | str | None = None, *, runs_turn: bool = True
    ) -> None:
        self.setup = Setup(release=release, dsh=Path(dsh) if dsh else None)
        build_of(self.setup)  # A wrong name or path is an error at once, and not one for each log.
        self._runs_turn = runs_turn
        self._harness: Harness | None = None
        self._session_ids: set[str] = set()
        self._unavailable: dict[int, HarnessUnavailable] = {}  # By format; not asked for again.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._harness:
            self._harness.close()
        self._harness = None
        self._session_ids.clear()

    def verify(self, log: Path, home: Path | None = None) -> Verification:
        """Raises LabError if the lab fails, which says nothing about the log.

        If the log is a copy, `home` is that of its original, and holds its images.
        """
        header = LogText(log).header
        if error := self._unavailable.get(header.version):
            raise error
        diagnosis = Diagnosis(log, home=home) if self._runs_turn else None
        with suppress(HarnessError):  # One more try, in a new process.
            return self._attempt(log, header, diagnosis)
        return self._attempt(log, header, diagnosis)

    def verify_repaired(
        self, log: Path, left: Sequence[Finding], home: Path | None = None
    ) -> Verification:
        """`left` holds the findings that the log still has."""
        version = LogText(log).header.version
        build = build_of(self.setup, version)
        # The user's own harness has the plugin that wrote such events; a stock one has not.
        has_unknown = any(found.code in ("unknown-event", "unknown-field") for found in left)
        if not has_unknown or self.setup.dsh or build.log_format != version:
            return self.verify(log, home)
        with scratch_folder() as scratch:
            adapted = adapt(log, scratch, build.release.version)
            check = self.verify(adapted.path, home)
        check.adaptations.extend(adapted.adaptations)
        return check

    def verify_all(self, logs: Sequence[Path]) -> list[Verification]:
        """In the order of `logs`. Where the lab fails, the outcome is `not-checked`."""
        checks: dict[Path, Verification] = {}
        with self, progress("verifying", len(logs), "log") as bar:
            for log in sorted(logs, key=_needs_of):
                try:
                    checks[log] = self.verify(log)
                except (LabError, OSError) as error:
                    release = self._release_for(_needs_of(log)[0])
                    checks[log] = Verification(release, False, NOT_CHECKED, str(error))
                bar.update()
        return [checks[log] for log in logs]

    def _release_for(self, log_format: int) -> str:
        return build_of(self.setup, log_format).version

    def _attempt(self, log: Path, header: Header, diagnosis: Diagnosis | None) -> Verification:
        # The harness caches by id, so a second log with the same id needs a new process.
        if header.id in self._session_ids or len(self._session_ids) >= _LOGS_IN_A_PROCESS:
            self.close()
        self._session_ids.add(header.id)
        try:
            return self._ask(log, header, diagnosis)
        except BaseException as error:
            if isinstance(error, HarnessUnavailable):
                self._unavailable[header.version] = error
            self.close()
            raise

    def _ask(self, log: Path, header: Header, diagnosis: Diagnosis | None) -> Verification:
        release = self._release_for(header.version)
        dsh = self._harness = self._harness or Harness(self.setup)
        if diagnosis:
            _imitate_model(dsh, diagnosis, build_of(self.setup, header.version).log_format)
        try:
            dsh.resume(log)
        except LogRefused as refusal:
            if fault := _OF_THE_MACHINE.search(str(refusal)):
                raise HarnessError(f"The harness failed with {fault[0]} on this machine.") from None
            return Verification(release, False, "refused", _reason(refusal))
        outcome, code = "opened", None
        if diagnosis:
            turn = dsh.turn()
            outcome, code = turn.outcome, turn.error_code
            # DSH reports an image that it cannot read as a fault of the network.
            lacks_image = any(each.code == "missing-attachment" for each in diagnosis.findings)
            is_of_the_mock = code in _OF_THE_MOCK and bool(dsh.model.requests or not lacks_image)
            dsh.model.requests.clear()
            if is_of_the_mock and max(header.id, default="") > "\xff":  # It goes in a header.
                raise HarnessError(
                    "DSH cannot send this session's id to a model, because it has characters "
                    "outside Latin-1."
                )
            if outcome in ("timeout", "crashed") or is_of_the_mock:
                raise HarnessError(
                    f"The turn on the copy did not end ({code or outcome}), so nothing was "
                    "verified. Run it again."
                )
        dsh.unload()
        return Verification(release, outcome in ("opened", "completed"), outcome, code)


def _imitate_model(dsh: Harness, diagnosis: Diagnosis, release_format: int) -> None:
    """Make the mock as strict as the log's endpoint, and have it sent the images of its home."""
    home, ids = diagnosis.reader.home, diagnosis.reader.attachment_ids
    dsh.model.is_strict, dsh.model.name = diagnosis.has_strict_endpoint, None
    shutil.rmtree(dsh.home / "attachments", ignore_errors=True)  # Those of the log before.
    if home and ids and diagnosis.may_send_images:
        dsh.model.name = vision_model(release_format)
        for attachment_id in ids - diagnosis.reader.ids_without_image():
            copy = image_file(dsh.home, attachment_id)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(image_file(home, attachment_id), copy)


def _reason(refusal: LogRefused) -> str:
    """The harness quotes the keys and kinds that it refuses. Any but a name may be user text."""
    masked = _QUOTED.sub(lambda q: q[0] if _QUOTED_NAME.fullmatch(q[0]) else '"?"', str(refusal))
    return shorten(masked, _REASON_WIDTH)


def _needs_of(log: Path) -> tuple[int, bool]:
    """Logs that agree in these can share a process."""
    try:
        text = LogText(log)
    except LabError:
        return 0, False
    return text.header.version, text.compressed
