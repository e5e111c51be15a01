"""Run the supervisor as on a kernel that offers less than this one."""

from contextlib import contextmanager

import pytest

from dshlab.harness.walls import sandbox

NO_LANDLOCK = "wall_files.landlock = lambda writable: None"
# Whether it has user namespaces, and what else is taken away.
KERNELS = {
    "this one": (True, ""),
    "no namespaces": (False, ""),
    "no Landlock": (True, NO_LANDLOCK),
    "no wall": (False, NO_LANDLOCK),
}


@contextmanager
def as_kernel(name, folder, change=""):
    """For the sandboxes that are made in this block. `change` is more code for the supervisor."""
    has_namespaces, lacks = KERNELS[name]
    real, script = sandbox._SUPERVISOR, folder / "lesser_supervisor.py"
    script.write_text(
        f"import runpy, sys\nsys.path.append({str(real.parent)!r})\n"
        f"if sys.platform == 'linux':\n import wall_calls, wall_files, wall_rules\n"
        f" {lacks}\n {change}\nrunpy.run_path({str(real)!r}, run_name='__main__')"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sandbox, "_SUPERVISOR", script)
        if not has_namespaces:
            patch.setattr(sandbox, "_isolated_supervisor", lambda: None)
        yield


def state_of(folder):
    """Any change to a file, even to its mode or attributes, moves its ctime."""
    return {path: path.stat().st_ctime_ns for path in (folder, *folder.iterdir())}
