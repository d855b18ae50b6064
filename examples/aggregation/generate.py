"""Write a long-context suite: support tickets with no labels, and questions whose answers need every ticket."""

import argparse
import json
import random
from collections import Counter
from pathlib import Path
from typing import NamedTuple

COMPLAINTS = {
    "billing": ["I was charged twice for {}", "the invoice for {} is too high", "my refund for {} never came"],
    "delivery": ["{} is still at the depot", "the courier left {} next door", "I have waited three weeks for {}"],
    "damage": ["{} came with a crack in it", "{} was in pieces when I opened the box", "there is a dent in {}"],
    "account": ["I cannot sign in to review {}", "my password stopped working after I ordered {}"],
}
THINGS = ["the lamp", "my kettle", "the desk", "our printer", "the mirror", "my bicycle"]
OPENINGS = ["Hello,", "Once again,", "Sorry to bother you, but", "The price was fine, but", "For the record,"]
CUSTOMERS = range(100, 140)
SPRING = (3, 4, 5)
FORM = "End your reply with `Answer: X`."
TASK = f"Each line of `context` is a support ticket about one of these topics: {', '.join(COMPLAINTS)}."


class Ticket(NamedTuple):
    topic: str
    month: int
    customer: int
    line: str  # all that the agent sees of it


def make_ticket(rng, topic):
    month = rng.randint(1, 12)
    customer = rng.choice(CUSTOMERS)
    opening = rng.choice(OPENINGS)
    complaint = rng.choice(COMPLAINTS[topic]).format(rng.choice(THINGS))
    day = rng.randint(1, 28)
    line = f"2025-{month:02}-{day:02} | customer {customer} | {opening} {complaint}.\n"
    return Ticket(topic, month, customer, line)


def questions(tickets):
    """Returns, by name, each question with its answer and its scorer."""
    topics = Counter(ticket.topic for ticket in tickets)
    spring = Counter(ticket.topic for ticket in tickets if ticket.month in SPRING)
    damaged = Counter(ticket.customer for ticket in tickets if ticket.topic == "damage")
    return {
        "count": ("How many tickets are about billing?", topics["billing"], "oolong-number"),
        "spring": ("How many tickets from March to May are about delivery?", spring["delivery"], "oolong-number"),
        "topic": (
            "Which topic is the most common? In a tie, give the first by the alphabet.",
            max(sorted(COMPLAINTS), key=lambda topic: topics[topic]),
            "oolong",
        ),
        "customer": (
            "What is the number of the customer with the most tickets about damage? In a tie, give the lowest.",
            max(CUSTOMERS, key=lambda customer: damaged[customer]),
            "oolong",
        ),
    }


def generate(folder, size, seed):
    """Write a context of that many tickets, and yield the tasks about it."""
    rng = random.Random(seed)
    weights = rng.sample(range(2, 12), len(COMPLAINTS))
    topics = rng.choices(list(COMPLAINTS), weights, k=size)
    tickets = [make_ticket(rng, topic) for topic in topics]
    context = folder / f"tickets-{size}.txt"
    context.write_text("".join(ticket.line for ticket in tickets))
    for name, (question, answer, scorer) in questions(tickets).items():
        yield {
            "id": f"{name}-{size}",
            "prompt": f"{TASK} {question} {FORM}",
            "context": context.name,
            "expect": str(answer),
            "scorer": scorer,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tickets", type=int, nargs="+", default=[1_000, 50_000], help="one context for each size")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    tasks = []
    for size in given.tickets:
        tasks += generate(given.folder, size, f"{given.seed}/{size}")
    task_file = given.folder / "tasks.jsonl"
    task_file.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    print(task_file)
