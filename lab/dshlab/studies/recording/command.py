"""Running the user's own command, as their shell would."""

import json
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dshlab.log.errors import LabError
from dshlab.recorder.sources import RECORDER_COPY

_OF_A_TERMINAL = ("SIGINT", "SIGQUIT", "SIGBREAK")  # It sends these to the command itself.
_PASSED_ON = (*_OF_A_TERMINAL, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def found_command(command: Sequence[str]) -> list[str]:
    if not command:
        raise LabError("Give the command that starts DSH, such as: dshlab record -- dsh web")
    if (program := shutil.which(command[0])) is None:
        raise LabError(f"There is no command {command[0]!r}. Give the one that starts your DSH.")
    return [program, *command[1:]]


def run_command(command: Sequence[str], recording: Path | None) -> int:
    """Returns the exit status, as a shell gives it."""
    env = dict(os.environ)
    if recording:
        preload = json.dumps(str(recording / RECORDER_COPY / "preload.cjs"), ensure_ascii=False)
        env["NODE_OPTIONS"] = f"{env.get('NODE_OPTIONS', '')} --require {preload}".strip()
    with subprocess.Popen(command, env=env, close_fds=False) as process, _passing_signals(process):
        status = process.wait()
    return 128 - status if status < 0 else status


@contextmanager
def _passing_signals(process: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, _frame: object) -> None:
        # DSH takes a second Ctrl-C for an order to quit without saving.
        if not (signal.Signals(number).name in _OF_A_TERMINAL and _has_the_terminal()):
            process.send_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _PASSED_ON if is_main and hasattr(signal, name)]
    handlers = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _has_the_terminal() -> bool:
    if os.name == "nt":
        return True
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
