"""Erasing an attribute from a frozen representation.

In reading order:

- ``eraser`` is the scikit-learn transformer, and ``rows`` checks and splits its input.
- ``maps`` says what a fitted map does to a row. ``transport`` and ``leace`` are its two ways to erase.
- ``search`` chooses a map among the ``candidates``, by what ``decoding`` finds them to keep and ``leak`` to give away.
- ``models`` has the classifiers that the maps and the measurement use, and ``storage`` the file format.
"""
