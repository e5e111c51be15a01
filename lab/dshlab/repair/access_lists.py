"""Who may use a file, beyond its mode. A draft is private, and stays so when it is renamed."""

import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    import ctypes

    _OWNER, _DACL = 1, 4
    _NO_LISTS_ON_THIS_DISK = (1, 50)  # ERROR_INVALID_FUNCTION and ERROR_NOT_SUPPORTED.
    _MAX_DESCRIPTOR_BYTES = 2**17

    def copy_access_list(staged: Path, like: Path) -> None:
        security = ctypes.WinDLL("advapi32", use_last_error=True)
        descriptor, size = ctypes.create_string_buffer(_MAX_DESCRIPTOR_BYTES), ctypes.c_ulong()
        if security.GetFileSecurityW(
            str(like), _OWNER | _DACL, descriptor, len(descriptor), ctypes.byref(size)
        ):
            security.SetFileSecurityW(str(staged), _OWNER, descriptor)  # Where that is allowed.
            # SetNamedSecurityInfo would swap the inherited entries for those of the draft's folder.
            if security.SetFileSecurityW(str(staged), _DACL, descriptor):
                return
        if ctypes.get_last_error() not in _NO_LISTS_ON_THIS_DISK:
            raise ctypes.WinError(ctypes.get_last_error())

else:
    _POSIX_LIST = "system.posix_acl_access"

    def copy_access_list(staged: Path, like: Path) -> None:
        if sys.platform == "linux":
            with suppress(OSError):  # Most files have none.
                os.setxattr(staged, _POSIX_LIST, os.getxattr(like, _POSIX_LIST))
