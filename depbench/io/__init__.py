"""Reading chosen columns of a file as people save it. Only a file of tensors makes this package import torch."""
