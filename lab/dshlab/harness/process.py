"""One running harness, and the channel to the probe inside it."""

import re
import secrets
import select
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from dshlab.harness.channel import Channel
from dshlab.harness.errors import HarnessError, HarnessExited, HarnessTimeout, LaunchFailed
from dshlab.harness.exits import explain_exit, has_given_up
from dshlab.harness.walls.sandbox import Sandbox

_EXIT_TIMEOUT_S = 15
# Older releases refuse to start when a plugin fails. The newest says so, and goes on without it.
_SKIPPED_BUNDLE = re.compile(r'^dsh: skipping profile bundle "(.+?)"', re.MULTILINE)
_REASON_FOR_SKIPPING = re.compile(r'^dsh: skipping profile bundle ".+?": (.+)', re.MULTILINE)
_INACTIVE_ROW = re.compile(r"^(\S+) \((?!@deepseek-ai/).+?\): ", re.MULTILINE)


class HarnessProcess:
    def __init__(
        self,
        sandbox: Sandbox,
        command: Sequence[str],
        env: Mapping[str, str],
        orders: Mapping[str, object],
    ) -> None:
        self._sandbox = sandbox
        self._token = secrets.token_hex(16)  # Without a namespace, others can reach the port.
        self._probe: Channel | None = None
        self._ungreeted: list[Channel] = []
        port = str(sandbox.probe_listener.getsockname()[1])
        self.launched_s = time.perf_counter()
        self.pid = sandbox.start(
            command, {**env, "DSHLAB_PORT": port, "DSHLAB_TOKEN": self._token}, orders
        )

    def request(self, operation: str, params: Mapping[str, object], timeout_s: float) -> Any:
        deadline_s = time.perf_counter() + timeout_s
        try:
            return self._channel(deadline_s).request(operation, params, deadline_s)
        except HarnessExited as closed:
            error = self._explain_exit()
            error.noticed_s = closed.noticed_s
            raise error from None

    @property
    def peak_mib(self) -> float | None:
        return self._probe.peak_mib if self._probe else None

    @property
    def notes(self) -> list[dict[str, Any]]:
        """What the probe reported during its latest request."""
        return self._probe.notes if self._probe else []

    def plugins_left_out(self) -> list[str]:
        """The bundles and rows, other than stock ones, that the harness started without."""
        output = self._sandbox.output()
        inactive = output.partition(" did not activate")[2]
        return _SKIPPED_BUNDLE.findall(output) + _INACTIVE_ROW.findall(inactive)

    def why_left_out(self) -> str:
        """The harness's reason for the first bundle that it skipped."""
        found = _REASON_FOR_SKIPPING.search(self._sandbox.output())
        return found[1] if found else ""

    def kill(self) -> float | None:
        """Returns the peak memory."""
        final_mib = None
        with suppress(HarnessError):
            final_mib = self._sandbox.kill()
        for channel in filter(None, (self._probe, *self._ungreeted)):
            channel.close()
        return final_mib or self.peak_mib

    def _channel(self, deadline_s: float) -> Channel:
        """A connection stays silent for as long as a plugin blocks the loop, so none is dropped."""
        listener = self._sandbox.probe_listener
        while self._probe is None:
            watched: list[Any] = [listener, *self._ungreeted]
            readable = select.select(watched, [], [], 0.1)[0]
            if listener in readable:
                self._ungreeted.append(Channel(listener.accept()[0]))
            for channel in [channel for channel in self._ungreeted if channel in readable]:
                self._greet(channel)
            if not readable and (
                self._sandbox.exit_status() is not None or has_given_up(self._sandbox.output())
            ):
                raise HarnessExited
            if self._probe is None and time.perf_counter() > deadline_s:
                raise HarnessTimeout("The harness did not answer in time.")
        return self._probe

    def _greet(self, channel: Channel) -> None:
        try:
            greeting = channel.receive(time.perf_counter())
        except HarnessTimeout:
            return
        except (HarnessExited, ValueError):
            greeting = {}
        self._ungreeted.remove(channel)
        if isinstance(greeting, dict) and greeting.get("token") == self._token:
            self._probe = channel
        else:
            channel.close()

    def _explain_exit(self) -> HarnessError:
        """A harness that has given up closes its sockets first, and may never really leave."""
        deadline_s = time.perf_counter() + _EXIT_TIMEOUT_S
        while (status := self._sandbox.exit_status()) is None:
            if has_given_up(self._sandbox.output()):
                break
            if time.perf_counter() > deadline_s:
                return LaunchFailed("The lab lost its connection to the harness.")
            time.sleep(0.02)
        return explain_exit(self._sandbox.output(), status)
