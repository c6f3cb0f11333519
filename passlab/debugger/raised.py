"""An exception in one line, with the place in the user's own code where it was raised."""

from __future__ import annotations

import linecache
import traceback

from passlab.core.errors import explained
from passlab.frontends.numpy.libraries import Owner, owner_of_module


def explained_with_place(error: BaseException) -> str:
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        module, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        if not module.startswith("passlab.") and owner_of_module(module) is Owner.USER:
            code = linecache.getline(file, line).strip()
            return f"{explained(error)} (raised at {file}:{line}{code and f', in `{code}`'})"
    return explained(error)
