"""``auto`` as a number: many models of the ratio, pooled by their held-out bound."""
