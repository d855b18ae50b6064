"""Events of an earlier format, brought up to date as they are read. The stored rows stay as they are.

Format 1 said some things only in a sentence, for which there is now a field. Each module here has an `on_<event>`
function that returns the event with that field filled in. No other code may know of older formats.
"""

from reprise.events.base import handlers
from reprise.events.upgrades import harness, model, session

UPGRADES = handlers(harness) | handlers(model) | handlers(session)
