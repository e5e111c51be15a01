"""One given build of the real harness in a private home, holding one session at a time."""

import re
import time
import uuid
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from dshlab.harness import results
from dshlab.harness.builds.build import Build
from dshlab.harness.builds.cache import damaged
from dshlab.harness.builds.releases import Release, release_for_format
from dshlab.harness.channel import OperationFailed
from dshlab.harness.errors import (
    HarnessError,
    HarnessExited,
    HarnessTimeout,
    HarnessUnavailable,
    LogRefused,
    StartExited,
    StartTimeout,
    sentence,
)
from dshlab.harness.home.placing import Placed, place, selected_preset, session_log
from dshlab.harness.home.private_home import PrivateHome
from dshlab.harness.launch import BootOptions, launch
from dshlab.harness.model.mock import MockModel, serving
from dshlab.harness.options import Setup
from dshlab.harness.own_names import row_name, without_own_names
from dshlab.harness.process import HarnessProcess
from dshlab.harness.walls.journal import Journal, WallRefusal
from dshlab.log.errors import LabError, LabWarning

DEFAULT_TIMEOUT_S = 120.0
_SOUND: list[tuple[Build, Setup]] = []  # Seen to start with no plugin, so not tried again.
# A call that the system refuses, as where it has no links. A damaged cache only lacks files.
_OF_THE_SYSTEM = re.compile(r"\b(?!ENOENT)(E[A-Z]+|UNKNOWN): |, symlink\b")


class FixedHarness:
    """Use it in a `with` block. The process starts at the first operation that needs it.

    An operation that times out or is interrupted ends the process. `resume()` starts another on the
    same home.
    """

    def __init__(self, setup: Setup, build: Build) -> None:
        self.setup = setup
        self.build = build
        self.model = MockModel()
        self.plugins_left_out: list[str] = []  # As failed, or as incompatible with the release.
        self.why_left_out: str | None = None  # In the harness's words, if it gave any.
        self.start_timeout_s = DEFAULT_TIMEOUT_S
        self.boot_ms: float | None = None  # Of the latest process, from launch until it was ready.
        self._ended_peak_mib: float | None = None
        self._process: HarnessProcess | None = None
        self._session: Placed | None = None
        self._is_loaded = self._is_closed = False
        self._size: dict[str, int] = {}
        self._booted_as: BootOptions | None = None
        with ExitStack() as cleanup:
            self._private = PrivateHome(self.setup, self.build)
            cleanup.callback(self._private.close)
            self._sandbox = self._private.sandbox
            self.home, self.workspace = self._sandbox.home, self._sandbox.workspace
            self.network_isolated = self._sandbox.network_isolated
            self.is_web = self._private.profile.is_web
            self._journal = Journal(self._sandbox.journal, self._private.profile_folder)
            cleanup.callback(self._journal.keep)
            self._require_consent()
            self._model_url = cleanup.enter_context(
                serving(self.model, self._sandbox.model_listener)
            )
            cleanup.callback(self.kill)
            self._cleanup = cleanup.pop_all()

    @property
    def release(self) -> Release:
        """The pinned release that runs or, if `build` is the user's own, that is most like it."""
        return self.build.release

    @property
    def refusals(self) -> list[WallRefusal]:
        """What the wall has stopped, in all processes of this harness."""
        return self._journal.refusals()

    @property
    def not_measured(self) -> list[str]:
        """Sentences on how the copy differs from the user's DSH."""
        return [*self._journal.left_off(), *self._private.left_out]

    @property
    def copied(self) -> results.Copied:
        """How many files of the user's profile, data, sessions and workspace the copy has."""
        return self._private.copied

    @property
    def wanted_preset(self) -> str | None:
        """The session's agent preset, under the web app. `Loaded.preset` is the one mounted."""
        return self._current().preset

    def row_config(self, row_id: str) -> Any:
        """A row's config after all patches, if any. `!!js` is given as `{"__jsExpr": code}`."""
        return self.call("row_config", {"id": row_id})

    def start(self) -> None:
        """Boot now, and not at the first operation."""
        if self._process is None:
            self._start()

    def create(
        self, session_id: str | None = None, *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> results.Loaded:
        """Start an empty session."""
        session_id = session_id or f"session-{uuid.uuid4()}"
        self._session = Placed(session_id, self.build.log_format, compressed=True)
        return self._load("create", timeout_s)

    def place(self, log: str | PathLike[str]) -> None:
        """Put a copy of `log` in the home without loading it, so that a boot finds it there."""
        if self._is_loaded:
            self.stop()
        preset = selected_preset(Path(log)) if self.is_web else None
        placed = place(Path(log), self.home, self.workspace, self._session)
        self._session = replace(placed, preset=preset)
        self.build = self._build_for(self._session.log_format)
        self._private.add_sessions(self._session, self.build)

    def resume(
        self, log: str | PathLike[str] | None = None, *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> results.Loaded:
        """Load a copy of `log`, changed only in its working directory. Raises `LogRefused`.

        With no argument, load the current session: if it is loaded, again, in a new process.
        """
        if self._is_loaded:
            self.stop()
        if log is not None:
            self.place(log)
        try:
            return self._load("resume", timeout_s)
        except OperationFailed as error:
            reason = str(error).partition(" (raw log: ")[0]
            raise LogRefused(f"{self._build_name} refuses this log: {reason}") from None

    def turn(
        self, text: str = "Continue.", *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> results.TurnResult:
        """Send a prompt and wait until the agent is idle. A timeout is a result, not an error."""
        earlier, asked_s = len(self.model.requests), time.perf_counter()
        marks = self._marked("turn", {"text": text}, timeout_s)[0]
        requests_s = [r.received_s for r in self.model.requests[earlier:] if not r.is_summary]
        turn = results.turn_result(marks, asked_s, requests_s)
        return replace(turn, error_message=turn.error_message and self._shown(turn.error_message))

    def compact(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> results.CompactResult:
        """Run `/compact`."""
        result = results.compact_result(*self._marked("compact", {}, timeout_s))
        return replace(result, message=result.message and self._shown(result.message))

    def measure(
        self, via: Literal["proxy", "bare"] = "proxy", *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> results.TimedMeasurement:
        """Time `tokenMeter.measure`. The harness calls it through the proxy. It warms the meter."""
        self._require_session()
        return results.measurement(self.call("measure", {"bare": via == "bare"}, timeout_s))

    def call(
        self,
        operation: str,
        params: Mapping[str, object] | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> Any:
        """Run what a plugin offers with `ctx.on('dshlab/OPERATION', (params, agent) => ...)`."""
        process = self._process or self._start()
        try:
            return process.request(operation, params or {}, timeout_s)
        except BaseException as error:
            if not isinstance(error, OperationFailed):
                self.kill()  # Its answer may yet come, and be taken for the next one's.
            if isinstance(error, HarnessError):
                error.args = (self._shown(str(error)),)
            raise

    def log_path(self) -> Path:
        """The session's log as the harness has it, flushed. It goes when the harness is closed."""
        if self._is_loaded:
            self.call("flush")
        return session_log(self.home, self.workspace, self._current().session_id)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def peak_mib(self) -> float | None:
        """The most resident memory that the latest process has held, up to its last answer."""
        return self._process.peak_mib if self._process else self._ended_peak_mib

    def stop(self) -> None:
        """Write the session to disk and end the process."""
        if self._is_loaded:
            self.call("flush")
        self.kill()

    def unload(self) -> None:
        """Write the session to disk and close it, but keep the process for the next `resume`."""
        if self._is_loaded:
            self.call("unload")
            self._is_loaded = False

    def kill(self) -> None:
        """End the process as a crash would."""
        process, self._process, self._is_loaded = self._process, None, False
        if process:
            self._ended_peak_mib = process.kill()

    def close(self) -> None:
        self._is_closed = True
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _build_name(self) -> str:
        return self.build.label[0].upper() + self.build.label[1:]

    def _shown(self, words: str) -> str:
        """What the harness said, as it would read in the user's own home."""
        words, profile = without_own_names(str(words), self._sandbox.root), self.setup.profile
        booted = rf"(?<=\$DSH_HOME.profiles.){self._private.profile.name}\b"
        return re.sub(booted, lambda _: profile.name, words) if profile else words

    def _build_for(self, log_format: int) -> Build:
        return self.build

    def _require_consent(self) -> None:
        setup = self.setup
        if setup.runs_foreign_code and not (self._sandbox.confines_programs or setup.trust_plugins):
            raise LabError(
                "Your plugins were not run: this system cannot keep them from your files and the "
                "network. If you trust them, pass --trust-plugins, or trust_plugins=True to Setup."
            )

    def _current(self) -> Placed:
        if self._session is None:
            raise HarnessError("There is no session yet: call create() or resume(log).")
        return self._session

    def _require_session(self) -> HarnessProcess:
        if self._process is None or not self._is_loaded:
            raise HarnessError("No session is loaded: call create() or resume().")
        return self._process

    def _boot_options(self) -> BootOptions:
        session = self._session
        migrates = session is not None and session.log_format < self.build.log_format
        stock_node = (
            self.setup.stock_node or self.is_web or migrates or self._private.has_older_logs
        )
        return BootOptions(self.build, stock_node, session is None or session.compressed)

    def _start(self) -> HarnessProcess:
        if self._is_closed:
            raise HarnessError("This harness is closed. Open a new one.")
        if "sessions" not in self.copied:
            self._private.add_sessions(self._session, self.build)
        self.boot_ms, self._booted_as = None, self._boot_options()
        self._process = process = launch(
            self.setup, self._private, self._booted_as, self._model_url
        )
        try:
            self.call("ready", timeout_s=self.start_timeout_s)
        except HarnessTimeout:
            limit = f"{self.start_timeout_s:g} s"
            raise StartTimeout(f"The harness did not start within {limit}.") from None
        except HarnessExited as error:
            if error.cause not in ("out-of-memory", "killed"):
                self._require_sound_build(str(error))
            raise StartExited(str(error), error.cause, error.rows) from None
        except OperationFailed as error:
            self.kill()
            self._require_sound_build(str(error))
            raise StartExited(f"The harness started, but {error}.", "error") from None
        self.boot_ms = (time.perf_counter() - process.launched_s) * 1000
        self.plugins_left_out = list(map(row_name, process.plugins_left_out()))
        self.why_left_out = self._shown(process.why_left_out()) or None
        if self.plugins_left_out:
            names = ", ".join(self.plugins_left_out)
            warnings.warn(f"{self._build_name} did not load {names}.", LabWarning, stacklevel=1)
        return process

    def _require_sound_build(self, problem: str) -> None:
        """A start that fails with no plugin and no patch too is no evidence about either."""
        build, stock_node = self.build, self._boot_options().stock_node
        stock = Setup(web=self.is_web, stock_node=stock_node)
        if self.setup != stock or self._session is not None:
            if (build, stock) not in _SOUND:
                with FixedHarness(stock, build) as control:
                    control.start()
                _SOUND.append((build, stock))
        elif build.is_pinned and not _OF_THE_SYSTEM.search(problem):
            program = Path(build.command(stock_node=stock_node)[-1])
            raise damaged(
                program, f"{build.label} does not start even with no plugin ({problem.rstrip('.')})"
            )
        else:
            raise HarnessUnavailable(f"DSH does not start even with no plugin. {sentence(problem)}")

    def _load(self, operation: str, timeout_s: float) -> results.Loaded:
        session = self._current()
        if session.log_format > self.build.log_format:
            raise LogRefused(
                f"{self._build_name} cannot read format v{session.log_format}. "
                f"Use {release_for_format(session.log_format).version}."
            )
        if self._booted_as != self._boot_options():
            self.stop()
        params = {
            "sessionId": session.session_id,
            "preset": session.preset,
            "model": self.model.name,
        }
        loaded = results.Loaded(**self.call(operation, params, timeout_s))
        self._is_loaded = True
        self._size = {"seq": loaded.seq, "surface_nodes": loaded.surface_nodes}
        return loaded

    def _marked(
        self, operation: str, params: Mapping[str, object], timeout_s: float
    ) -> tuple[list[results.Mark], Any]:
        """Run a timed operation, and return the probe's marks with its answer, if it gave one."""
        process = self._require_session()
        asked = {"type": "asked", "at_ms": 0.0, "received_s": time.perf_counter(), **self._size}
        try:
            answer = self.call(operation, params, timeout_s)
        except (HarnessTimeout, HarnessExited) as error:
            # With no mark at all, the event loop was blocked before the request could be read.
            return results.cut_short(process.notes or [asked], error), None
        self._size = {key: process.notes[-1][key] for key in self._size}
        return process.notes, answer
