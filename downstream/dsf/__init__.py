"""The pipeline of "Discovery and Separation of Features", and its baselines."""
