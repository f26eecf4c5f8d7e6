"""Reading chosen columns of a file as people save it. Nothing here imports torch, and nothing is unpickled."""
