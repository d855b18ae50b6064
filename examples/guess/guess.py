"""A small environment: find a number in few guesses."""

import random

from reprise.tools.eval.environments import Refused


class Guess:
    description = "I hold a whole number from 1 to 100. Seven guesses or fewer earn the full score."
    actions = ("guess",)

    def __init__(self, seed: int):
        self.secret = random.Random(seed).randint(1, 100)
        self.guesses = 0
        self.found = False

    def guess(self, number: int) -> str:
        """Says whether my number is "higher" or "lower", or that yours is "right"."""
        if self.found:
            raise Refused("you have already found it")
        self.guesses += 1
        if self.secret > number:
            return "higher"
        if self.secret < number:
            return "lower"
        self.found = True
        return "right"

    def score(self) -> float:
        if not self.found:
            return 0
        return min(1, 7 / self.guesses)
