"""A provider with an API of its own: the body is lines of text, and the reply is the last line in capitals."""

import json

from reprise.actors.models.bodies import visible_blocks
from reprise.actors.models.exchange import setup_fault
from reprise.actors.models.prices import Listing
from reprise.events.model import Usage


class Toy:
    sdk = ""
    key_names = ("TOY_API_KEY",)
    fits_window = False

    def missing_key(self, target):
        if target.environ.get("TOY_API_KEY"):
            return ""
        return "there is no API key: set TOY_API_KEY, or run `reprise login toy`"

    def listing(self, target):
        return Listing(target.name)

    def options(self, target, settings):
        return {"heading": f"{target.name}, at most {settings.max_tokens}"}

    def body(self, exchange):
        request = exchange.request
        lines = exchange.cache.convert(request, "toy", _line)
        return b"\n".join([request.options["heading"].encode(), *lines])

    async def complete(self, exchange):
        if advice := self.missing_key(exchange.target):
            raise setup_fault(advice)
        body = self.body(exchange).decode()
        answer = body.splitlines()[-1].upper()  # a real provider would post the body here
        exchange.show("text", answer)
        exchange.blocks = [{"type": "text", "text": answer}]
        exchange.usage = Usage(input=len(body) // 4, output=len(answer) // 4)
        exchange.stop = "end_turn"


def _line(message):
    blocks = visible_blocks(json.loads(message), origin="toy")
    return "\n".join(block.get("text", "") for block in blocks).encode()


PROVIDER = Toy()
