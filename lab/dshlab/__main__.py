"""The `dshlab` program."""

import gc


def run() -> int:
    gc.set_threshold(50_000)  # Importing makes many objects and no garbage.
    from dshlab.cli.main import main

    status = main()
    gc.freeze()  # Else leaving walks them all again.
    return status


if __name__ == "__main__":
    raise SystemExit(run())
