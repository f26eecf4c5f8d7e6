"""``screen``: many columns against a target, or against each other."""
