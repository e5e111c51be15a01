"""The setup for one session. A session of the user's home is run with that home's plugins."""

import argparse
from pathlib import Path

from dshlab.cli.harness_options import setup_from
from dshlab.cli.output import warn
from dshlab.harness import Setup
from dshlab.harness.profiles import only_profile
from dshlab.log.files import archive_of
from dshlab.log.homes import home_holding


def setup_for_session(args: argparse.Namespace, log: Path, *, was_found: bool) -> Setup:
    """`was_found` says that the lab looked the log up, and the user did not give its path."""
    home = home_holding(log) if was_found and not archive_of(log) else None
    if home and args.profile is None and not args.plugin and (profile := only_profile(home)):
        warn(str(profile), label="profile")
        args.profile = str(profile.absolute())
    return setup_from(args, log)
