"""OpenAI and compatible servers. They share keys and faults, and speak one of two APIs: `chat` or `responses`."""

from reprise.actors.models.provider import Provider
from reprise.actors.models.providers.openai.service import OpenAi

PROVIDER: Provider = OpenAi()
