"""One running harness, and the channel to the probe inside it."""

import re
import secrets
import select
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from dshlab.harness.channel import Channel
from dshlab.harness.errors import HarnessError, HarnessExited, HarnessTimeout
from dshlab.harness.sandbox import Sandbox

_GREETING_TIMEOUT_S = 2
_ERROR_LINE = re.compile(r"^(?:dsh: |\w*Error\b|FATAL ERROR).*(?:\n(?!\s).+){0,3}", re.MULTILINE)
# Older releases refuse to start when a plugin fails. The newest says so, and goes on without it.
_SKIPPED_BUNDLE = re.compile(r'^dsh: skipping profile bundle "(.+?)"', re.MULTILINE)
_INACTIVE_ROW = re.compile(r"^(\S+) \((?!@deepseek-ai/).+?\): ", re.MULTILINE)


class Process:
    def __init__(self, sandbox: Sandbox, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._sandbox = sandbox
        self._token = secrets.token_hex(16)  # Without a namespace, others can reach the port.
        self._channels: dict[str, Channel] = {}
        port = str(sandbox.probe_listener.getsockname()[1])
        self.pid = sandbox.start(command, {**env, "DSHLAB_PORT": port, "DSHLAB_TOKEN": self._token})

    def request(
        self, operation: str, params: Mapping[str, object], timeout_s: float, to: str = "probe"
    ) -> Any:
        try:
            return self._channel(to, timeout_s).request(operation, params, timeout_s)
        except HarnessExited as error:
            error.args = (f"The harness exited: {self._last_words()}",)
            raise

    @property
    def notes(self) -> list[dict[str, Any]]:
        """What the probe reported during its latest request."""
        return self._channels["probe"].notes

    def plugins_left_out(self) -> list[str]:
        """The bundles and rows, other than stock ones, that the harness started without."""
        output = self._output()
        inactive = output.partition(" did not activate")[2]
        return _SKIPPED_BUNDLE.findall(output) + _INACTIVE_ROW.findall(inactive)

    def kill(self) -> None:
        with suppress(HarnessError):
            self._sandbox.kill()
        for channel in self._channels.values():
            channel.close()

    def _channel(self, name: str, timeout_s: float) -> Channel:
        listener = self._sandbox.probe_listener
        deadline_s = time.perf_counter() + timeout_s
        while name not in self._channels:
            if select.select([listener], [], [], 0.1)[0]:
                self._greet(Channel(listener.accept()[0]))
            elif self._sandbox.exit_status() is not None:
                raise HarnessExited
            elif time.perf_counter() > deadline_s:
                raise HarnessTimeout(f"The harness did not start within {timeout_s:g} s.")
        return self._channels[name]

    def _greet(self, channel: Channel) -> None:
        with suppress(HarnessError, ValueError):
            greeting = channel.receive(time.perf_counter() + _GREETING_TIMEOUT_S)
            if greeting.get("token") == self._token:
                self._channels[greeting["name"]] = channel
                return
        channel.close()

    def _output(self) -> str:
        return self._sandbox.output.read_text(encoding="utf-8", errors="replace")

    def _last_words(self) -> str:
        deadline_s = time.perf_counter() + 2
        while self._sandbox.exit_status() is None and time.perf_counter() < deadline_s:
            time.sleep(0.02)
        if error := _ERROR_LINE.search(self._output()):
            return " ".join(error[0].split())[:600]
        return f"status {self._sandbox.exit_status()}, no error message"
