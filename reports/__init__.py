"""Tables, figures and pages, made from stored records alone.

``build`` hands each chapter in ``registry`` the records of its kinds, and writes what comes back. A chapter turns them
into a frame (``frames``), declares its metrics, and lets ``leaderboard`` make the tables, plots, findings and picks.
``margins`` has the one rule for who leads.
"""
