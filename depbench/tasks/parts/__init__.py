"""Parts that make a harder task from any task, and keep its truth."""
