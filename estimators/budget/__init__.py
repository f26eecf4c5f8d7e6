"""Finding a penalty's weight during training, from a limit on what it should remove."""
