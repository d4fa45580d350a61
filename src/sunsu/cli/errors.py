"""How a command gives up."""


class CommandError(Exception):
    """Its message is printed after the command's name, with no traceback."""
