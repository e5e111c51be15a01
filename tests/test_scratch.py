import os
import signal
import subprocess
import sys
import time

import pytest

from dshlab import LabError
from dshlab.scratch import scratch_folder

HOLD = """
import sys
from pathlib import Path
from dshlab.scratch import scratch_folder
with scratch_folder(Path(sys.argv[1])) as folder:
    (folder / "copy").write_text("conversation")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.posix
def test_a_scratch_folder_is_private_and_goes_without_following_links(tmp_path):
    (tmp_path / "kept").touch()
    with scratch_folder(tmp_path) as folder:
        assert folder.stat().st_mode & 0o077 == 0
        (folder / "link").symlink_to(tmp_path)
        (folder / "locked").mkdir()
        (folder / "locked" / "copy").touch()
        (folder / "locked").chmod(0o500)
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]
    with pytest.raises(LabError, match="Cannot make a folder"), scratch_folder(tmp_path / "no"):
        pass


@pytest.mark.posix
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
def test_a_scratch_folder_goes_when_its_owner_is_killed(tmp_path, ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], **pipes) as owner:
        owner.stdout.readline()
        assert list(tmp_path.glob("*/copy"))
        os.killpg(owner.pid, signal.Signals[ending])
    deadline = time.monotonic() + 30
    while any(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(tmp_path.iterdir())
