"""Types, protocols and errors, and the one place that turns user input into checked tensors."""
