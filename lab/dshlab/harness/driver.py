"""`Harness`: the real DeepSeek Harness, in the build that fits the setup and the session."""

from dshlab.harness.builds.build import Build
from dshlab.harness.builds.choosing import build_of
from dshlab.harness.fixed import FixedHarness
from dshlab.harness.options import Setup


class Harness(FixedHarness):
    """Use it in a `with` block. Unless the setup names a build, each log's format chooses one."""

    def __init__(self, setup: Setup | None = None) -> None:
        setup = setup or Setup()
        super().__init__(setup, build_of(setup))

    def _build_for(self, log_format: int) -> Build:
        return build_of(self.setup, log_format)
