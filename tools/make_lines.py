#!/usr/bin/env python3
"""make_lines.py COUNT SEED: English-like lines of 4..256 BERT tokens, mostly short.

Every word below is one WordPiece token, so tokens = words + full stops + 2 ([CLS], [SEP]).
"""

import argparse
import math
import random

# fmt: off
DET = [
    "the", "a", "this", "that", "every", "another", "our", "their",
]
ADJ = [
    "small", "old", "quiet", "bright", "heavy", "new", "red", "careful", "distant",
    "simple", "busy", "cold",
]
NOUN = [
    "engineer", "river", "server", "garden", "teacher", "market", "train", "library",
    "storm", "child", "city", "machine", "letter", "doctor", "bridge", "report",
    "kitchen", "island", "song", "company",
]
VERB = [
    "finds", "builds", "follows", "changes", "carries", "watches", "opens", "needs",
    "describes", "leaves",
]
LINK = [
    "near", "behind", "with", "under", "after", "before", "and", "while", "because",
]
# fmt: on


def sentence(rng: random.Random, n: int) -> str:
    """n tokens: n - 1 words and a full stop."""
    words: list[str] = []
    while len(words) < n - 1:
        for joint in (VERB, LINK):
            words += [rng.choice(DET)] + [rng.choice(ADJ)] * (rng.random() < 0.5)
            words += [rng.choice(NOUN), rng.choice(joint)]
    return " ".join(words[: n - 1]).capitalize() + "."


def line(rng: random.Random, tokens: int) -> str:
    left, parts = tokens - 2, []
    while left:
        n = left if left <= 20 else rng.randint(7, 18)
        parts.append(sentence(rng, n))
        left -= n
    return " ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("seed", type=int)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    for _ in range(arguments.count):
        print(
            line(rng, min(256, max(4, round(rng.lognormvariate(math.log(26), 1.05)))))
        )


if __name__ == "__main__":
    main()
