"""The names that every kernel starts with. Each is a thin client of the session, through `host`.

Every module here is imported, and adds its own names with `preload`.
"""

import importlib
import pkgutil

from reprise.kernel_bridge.guest.api.preloaded import NAMES as NAMES

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
