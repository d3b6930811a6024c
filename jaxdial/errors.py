"""The error that users can mend."""


class InputError(ValueError):
    """A file, config, example or model is wrong. The message names the place and the cause."""
