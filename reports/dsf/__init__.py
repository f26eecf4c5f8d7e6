"""The chapter on the DSF pipeline."""
