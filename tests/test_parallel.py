import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from dshlab import LabError, parallel


@pytest.fixture(params=["fork", "spawn"])
def logs(request, tmp_path, monkeypatch):
    """Any other thread, such as a notebook's, makes the pool spawn."""
    monkeypatch.setattr(parallel, "_POOL_FROM_BYTES", 0)
    monkeypatch.setattr(threading, "active_count", lambda: 1 + (request.param == "spawn"))
    paths = [tmp_path / str(number) for number in range(100)]
    for number, path in enumerate(paths):
        path.write_bytes(bytes(number % 7))
    return paths


def test_results_keep_their_order_and_errors_reach_the_caller(logs):
    assert parallel.map_logs(os.path.getsize, logs, 2) == [number % 7 for number in range(100)]
    logs[50].unlink()
    with pytest.raises(FileNotFoundError):
        parallel.map_logs(os.path.getsize, logs, 2)


@pytest.mark.posix
@pytest.mark.parametrize("logs", ["fork"], indirect=True)
def test_a_killed_worker_is_an_error_naming_its_file(logs):
    def read(log):
        if log == logs[41]:
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(LabError, match=f"^{logs[41]}: .*killed"):
        parallel.map_logs(read, logs, 2)


PARENT = """
import sys, threading, time
from pathlib import Path
from dshlab import parallel

def work(log):
    print(flush=True)
    time.sleep(600)

if __name__ == "__main__":
    parallel._POOL_FROM_BYTES = 0
    if sys.argv[1] == "spawn":
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
    parallel.map_logs(work, [Path("a"), Path("b"), Path("c")], 3)
"""


@pytest.mark.parametrize(
    ("start_method", "how"), [("fork", "kill"), ("fork", "terminate"), ("spawn", "kill")]
)
def test_no_worker_outlives_its_parent(tmp_path, start_method, how):
    (tmp_path / "parent.py").write_text(PARENT)
    command = [sys.executable, tmp_path / "parent.py", start_method]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.read(3) == "\n\n\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        assert len(children) >= 3
        getattr(parent, how)()
        try:
            parent.communicate(timeout=60)  # Each child holds this pipe open while it lives.
        except subprocess.TimeoutExpired:
            for child in children:
                child.kill()
            raise
