"""Which arrays had their values read, in Python or as literals, while a function was traced.

Their values can shape a program that has no input for them.
The guard against stale captures must know of those.
"""

import threading


class _Inspections(threading.local):
    arrays: set[int] | None = None  # By address. It is None outside a trace.


inspections = _Inspections()
