"""Erasing an attribute from a frozen representation.

``eraser`` is the scikit-learn transformer, ``rows`` checks and splits its input, and ``search`` chooses its map.
``maps`` holds what a map does to a row, of which ``transport`` and ``leace`` are the two ways to erase. ``leak``
measures a candidate. Both that and the maps' own classifiers use ``models``. ``storage`` is the file format.
"""
