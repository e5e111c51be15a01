"""Arms, blocks, retries and time limits: the one scheduler.

Calling this package calls the public function of the same name, `dshlab.experiment(arms, logs)`.
"""

import sys
from collections.abc import Callable
from types import ModuleType


class _CallablePackage(ModuleType):
    """Importing any module from here makes `dshlab.experiment` the package, not the function."""

    @property
    def __wrapped__(self) -> Callable[..., object]:  # `inspect.signature` follows this name.
        from dshlab.studies.experiment.entry import experiment

        return experiment

    def __call__(self, *args: object, **options: object) -> object:
        return self.__wrapped__(*args, **options)


sys.modules[__name__].__class__ = _CallablePackage
