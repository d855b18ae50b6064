"""The errors that mean something particular in an eval."""

from reprise.events.errors import RepriseError


class Refused(RepriseError):
    """An action raises this to turn the agent down. Its message is the only error text that an agent is shown."""


class ModelUnusable(RepriseError):
    """The key, the account or the model's name is wrong, so every other attempt would fail too."""
