# MOVED
# The command is among measuring.COMMANDS.
COMMANDS: list[object] = []
