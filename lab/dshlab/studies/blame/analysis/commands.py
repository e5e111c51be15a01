"""Commands to suggest, with the session and the options of this run filled in."""

from typing import NamedTuple

from dshlab.text import shell_word

_BUILD_OPTIONS = ("--release", "--dsh")


class Commands(NamedTuple):
    session: str  # Its id, or the path of a log that no id would find.
    options: tuple[str, ...] = ()

    def of(self, command: str) -> str:
        return f"`dshlab {command} {shell_word(self.session)}`"

    def again(self, option: str = "", value: str = "") -> str:
        """This run of `blame`, with one more option. A choice of build replaces the earlier one."""
        replaced = _BUILD_OPTIONS if option in _BUILD_OPTIONS else ()
        kept = (each for each in self.options if not each.startswith(replaced))
        words = ("dshlab blame", shell_word(self.session), *kept, option, value)
        return f"`{' '.join(filter(None, words))}`"
