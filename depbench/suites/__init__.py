"""Which cells make up each suite and preset, and how one cell is measured."""
