"""Erasing an attribute from pretrained embeddings: ``encoders``, ``datasets``, ``baselines`` and the ``protocol``."""
