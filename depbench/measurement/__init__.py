"""``depbench measure``: the dependence between columns of a user's own data, in plain words."""
