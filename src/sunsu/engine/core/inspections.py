"""Which arrays Python has looked into while a function was traced.

Their values can shape a program without being in it. The guard against stale captures must know.
"""

import threading


class _Inspections(threading.local):
    arrays: set[int] | None = None  # By address. It is None outside a trace.


inspections = _Inspections()
