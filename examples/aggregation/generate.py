"""Write a long-context suite: support tickets with no labels, and questions whose answers need every ticket."""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

COMPLAINTS = {
    "billing": ["I was charged twice for {}", "the invoice for {} is too high", "my refund for {} never came"],
    "delivery": ["{} is still at the depot", "the courier left {} next door", "I have waited three weeks for {}"],
    "damage": ["{} came with a crack in it", "{} was in pieces when I opened the box", "there is a dent in {}"],
    "account": ["I cannot sign in to review {}", "my password stopped working after I ordered {}"],
}
THINGS = ["the lamp", "my kettle", "the desk", "our printer", "the mirror", "my bicycle"]
OPENINGS = ["Hello,", "Once again,", "Sorry to bother you, but", "The price was fine, but", "For the record,"]
FORM = "End your reply with `Answer: X`."
TASK = f"Each line of `context` is a support ticket about one of these topics: {', '.join(COMPLAINTS)}."


def generate(folder, tickets, seed):
    rng, lines, facts = random.Random(seed), [], []
    weights = rng.sample(range(2, 12), len(COMPLAINTS))
    for topic in rng.choices(list(COMPLAINTS), weights, k=tickets):
        month, customer = rng.randint(1, 12), rng.randint(100, 139)
        text = f"{rng.choice(OPENINGS)} {rng.choice(COMPLAINTS[topic]).format(rng.choice(THINGS))}."
        lines.append(f"2025-{month:02}-{rng.randint(1, 28):02} | customer {customer} | {text}\n")
        facts.append((topic, month, customer))
    (folder / f"tickets-{tickets}.txt").write_text("".join(lines))

    topics = Counter(topic for topic, _, _ in facts)
    spring = sum(topic == "delivery" and month in (3, 4, 5) for topic, month, _ in facts)
    damaged = Counter(customer for topic, _, customer in facts if topic == "damage")
    questions = {
        "count": ("How many tickets are about billing?", topics["billing"], "oolong-number"),
        "spring": ("How many tickets from March to May are about delivery?", spring, "oolong-number"),
        "topic": (
            "Which topic is the most common? In a tie, give the first by the alphabet.",
            max(sorted(COMPLAINTS), key=topics.__getitem__),
            "oolong",
        ),
        "customer": (
            "What is the number of the customer with the most tickets about damage? In a tie, give the lowest.",
            max(range(100, 140), key=damaged.__getitem__),
            "oolong",
        ),
    }
    for name, (question, answer, scorer) in questions.items():
        task = {"id": f"{name}-{tickets}", "prompt": f"{TASK} {question} {FORM}", "context": f"tickets-{tickets}.txt"}
        yield task | {"expect": str(answer), "scorer": scorer}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tickets", type=int, nargs="+", default=[1_000, 50_000], help="one context for each size")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    tasks = [task for size in given.tickets for task in generate(given.folder, size, f"{given.seed}/{size}")]
    (given.folder / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    print(given.folder / "tasks.jsonl")
