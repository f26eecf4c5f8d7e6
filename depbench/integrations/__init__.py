"""The ``auto`` test inside other libraries: ``causallearn``, ``pgmpy``, ``tigramite`` and ``sklearn``.

Each module is one adapter, and imports no other library than its own. ``searches`` holds what the first three share.
"""

from depbench.integrations.searches import search_doubts

__all__ = ["search_doubts"]
