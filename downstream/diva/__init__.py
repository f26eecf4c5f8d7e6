"""DIVA, with a penalty on the dependence between its domain and class embeddings."""
