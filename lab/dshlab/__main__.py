"""The `dshlab` program."""

import gc
import os
import sys


def run() -> int:
    gc.set_threshold(50_000)  # Importing makes many objects and no garbage.
    if sys.argv[1:2] != ["record"]:  # The user's DSH and its programs would inherit this.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Tiny matrices; idle threads spin.
    _import_msgspec()
    from dshlab.cli.main import main

    status = main()
    gc.freeze()  # Else leaving walks them all again.
    return status


def _import_msgspec() -> None:
    """It loads typing_extensions if it finds it, for no gain here and a tenth of a short run."""
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        import msgspec  # noqa: F401

        del sys.modules["typing_extensions"]


if __name__ == "__main__":
    raise SystemExit(run())
