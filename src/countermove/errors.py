"""The errors that countermove raises on purpose."""


class InputError(ValueError):
    """Something handed to countermove can't be used. The message names the cause and the fix."""


class RuleError(InputError):
    """An attack or a defense broke a rule of the game."""
