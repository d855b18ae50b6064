"""A small environment: find a number in few guesses."""

import random

from reprise.tools.eval.environments import Refused


class Guess:
    description = "I hold a whole number from 1 to 100. Seven guesses or fewer earn the full score."
    actions = ("guess",)

    def __init__(self, seed: int):
        self.secret, self.guesses, self.found = random.Random(seed).randint(1, 100), 0, False

    def guess(self, number: int) -> str:
        """Says whether my number is "higher" or "lower", or that yours is "right"."""
        if self.found:
            raise Refused("you have already found it")
        self.guesses, self.found = self.guesses + 1, number == self.secret
        return "right" if self.found else "higher" if self.secret > number else "lower"

    def score(self) -> float:
        return min(1, 7 / self.guesses) if self.found else 0
