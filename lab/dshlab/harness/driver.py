"""`Harness`: a real DeepSeek Harness in a private home, holding one session at a time."""

import json
import time
import uuid
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from dshlab.harness import results
from dshlab.harness.channel import OperationFailed
from dshlab.harness.errors import (
    HarnessError,
    HarnessExited,
    HarnessTimeout,
    HarnessUnavailable,
    LogRefused,
    StartExited,
    StartTimeout,
)
from dshlab.harness.mock_model import MockModel, serving
from dshlab.harness.options import Setup
from dshlab.harness.packages import link_packages
from dshlab.harness.patch import patch_rows
from dshlab.harness.placing import Placed, place, session_log
from dshlab.harness.preload import preload_environment
from dshlab.harness.process import Process
from dshlab.harness.profile import copy_profile
from dshlab.harness.releases import NEWEST, release_for_format, release_named
from dshlab.harness.runtime import install
from dshlab.harness.sandbox import Sandbox
from dshlab.log.errors import LabError, LabWarning

DEFAULT_TIMEOUT_S = 120.0


class Harness:
    """Use it in a `with` block. The process starts at the first operation that needs it.

    An operation that times out or is interrupted ends the process. `resume()` starts another on the
    same home.
    """

    def __init__(self, setup: Setup | None = None) -> None:
        self.setup = setup or Setup()
        self.model = MockModel()
        self.plugins_left_out: list[str] = []  # As failed, or as incompatible with the release.
        self.start_timeout_s = DEFAULT_TIMEOUT_S
        self.boot_ms: float | None = None  # Of the latest process, from launch until it was ready.
        self._ended_peak_mib: float | None = None
        # Called once, when an operation times out, while the stuck process is still there.
        self.on_timeout: Callable[[], None] | None = None
        self.release = release_named(self.setup.release or NEWEST.version)
        self._process: Process | None = None
        self._session: Placed | None = None
        self._is_loaded = False
        self._size: dict[str, int] = {}
        self._booted_as: object = None
        with ExitStack() as cleanup:
            self._sandbox = cleanup.enter_context(Sandbox())
            self.home, self.workspace = self._sandbox.home, self._sandbox.workspace
            self.network_isolated = self._sandbox.network_isolated
            self._require_consent()
            self._profile = copy_profile(self.setup, self.home)
            link_packages(self.setup.plugins, self._profile)
            self._model_url = cleanup.enter_context(
                serving(self.model, self._sandbox.model_listener)
            )
            cleanup.callback(self.kill)
            self._cleanup = cleanup.pop_all()

    def start(self) -> None:
        """Boot now, and not at the first operation."""
        if self._process is None:
            self._start()

    def create(
        self, session_id: str | None = None, *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> results.Loaded:
        """Start an empty session."""
        session_id = session_id or f"session-{uuid.uuid4()}"
        self._session = Placed(session_id, self.release.log_format, compressed=True, preset=None)
        return self._load("create", timeout_s)

    def place(self, log: str | PathLike[str]) -> None:
        """Put a copy of `log` in the home without loading it, so that a boot finds it there."""
        if self._is_loaded:
            self.stop()
        self._session = place(Path(log), self.home, self.workspace)
        if self.setup.release is None:
            self.release = release_for_format(self._session.log_format)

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
            reason = (
                str(error).split(" (raw log: ")[0].replace(str(self._sandbox.root), "<scratch>")
            )
            raise LogRefused(f"Release {self.release.version} refuses this log: {reason}") from None

    def turn(
        self, text: str = "Continue.", *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> results.TurnResult:
        """Send a prompt and wait until the agent is idle. A timeout is a result, not an error."""
        earlier, asked_s = len(self.model.requests), time.perf_counter()
        marks = self._marked("turn", {"text": text}, timeout_s)[0]
        requests_s = [r.received_s for r in self.model.requests[earlier:] if not r.is_summary]
        return results.turn_result(marks, asked_s, requests_s)

    def compact(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> results.CompactResult:
        """Run `/compact`."""
        return results.compact_result(*self._marked("compact", {}, timeout_s))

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
        *,
        to: str = "probe",
    ) -> Any:
        """Run what a plugin offers with `ctx.on('dshlab/OPERATION', (params, agent) => ...)`.

        `to` names another channel, which a plugin or its worker opened with `channel.mjs`.
        """
        process = self._process or self._start()
        try:
            return process.request(operation, params or {}, timeout_s, to)
        except OperationFailed:
            raise
        except BaseException as error:  # Its answer may yet come, and be taken for the next one's.
            try:
                if self.on_timeout and isinstance(error, HarnessTimeout):
                    look, self.on_timeout = self.on_timeout, None
                    look()
            finally:
                self.kill()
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
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_consent(self) -> None:
        setup = self.setup
        if setup.runs_foreign_code and not (self.network_isolated or setup.allow_network):
            raise LabError(
                "The network cannot be cut off on this machine, and your plugins would see the "
                "conversation and could upload it. To run them anyway, pass --allow-network."
            )

    def _current(self) -> Placed:
        if self._session is None:
            raise HarnessError("There is no session yet: call create() or resume(log).")
        return self._session

    def _require_session(self) -> Process:
        if self._process is None or not self._is_loaded:
            raise HarnessError("No session is loaded: call create() or resume().")
        return self._process

    def _boot_options(self) -> tuple[str, bool, bool]:
        """The release, whether on stock Node, and whether logs are compressed."""
        session = self._session
        migrates = session is not None and session.log_format < self.release.log_format
        stock_node = self.setup.stock_node or self._profile.is_web or migrates
        return self.release.version, stock_node, session is None or session.compressed

    def _start(self) -> Process:
        version, stock_node, compressed = self._booted_as = self._boot_options()
        patch = self._sandbox.root / "patch.json"
        rows = patch_rows(self.setup, self.home, compressed=compressed)
        patch.write_text(json.dumps(rows), encoding="utf-8")
        command = [
            *install(version, stock_node=stock_node),
            *("--profile", self._profile.name, "--patch", str(patch)),
            *(("--no-open", "--port", "0") if self._profile.is_web else ()),
        ]
        env = {"DEEPSEEK_API_KEY": "dummy", **self.setup.env, "DEEPSEEK_BASE_URL": self._model_url}
        env |= preload_environment(self.setup, self._sandbox.root, self._profile.folder, env)
        self.boot_ms, launched_s = None, time.perf_counter()
        self._process = Process(self._sandbox, command, env)
        try:
            self.call("ready", timeout_s=self.start_timeout_s)
        except HarnessTimeout:
            limit = f"{self.start_timeout_s:g} s"
            raise StartTimeout(f"The harness did not start within {limit}.") from None
        except HarnessExited as error:
            raise StartExited(str(error), error.cause, error.rows) from None
        except OperationFailed as error:
            self.kill()
            raise HarnessUnavailable(f"The lab cannot drive this harness: {error}.") from None
        self.boot_ms = (time.perf_counter() - launched_s) * 1000
        self.plugins_left_out = self._process.plugins_left_out()
        if self.plugins_left_out:
            names = ", ".join(self.plugins_left_out)
            warnings.warn(f"Release {version} did not load {names}.", LabWarning, stacklevel=1)
        return self._process

    def _load(self, operation: str, timeout_s: float) -> results.Loaded:
        session = self._current()
        if session.log_format > self.release.log_format:
            raise LogRefused(
                f"Release {self.release.version} cannot read format v{session.log_format}. "
                f"Use {release_for_format(session.log_format).version}."
            )
        if self._booted_as != self._boot_options():
            self.stop()
        params = {"sessionId": session.session_id, "preset": session.preset}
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
