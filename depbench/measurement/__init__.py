"""Answers about a user's own data: ``measuring``, ``screening`` and ``auditing`` each hold one public function.

They share ``data``, which checks the chosen columns, with ``rows`` and ``missingness`` behind it, and ``text`` and
``pages``, which show the results. ``estimates`` and ``verdict`` are the two halves of ``measure``.
"""
