"""Write friends.csv, a synthetic survey: 120 invented people rate 60 statements from 1 to 10.

Each person has six hidden traits, and each statement reflects one of them. Whether they `vibe` with
the survey's author depends on three of the traits and on luck, so that a good model is right about
three times in four.
"""

import csv
from pathlib import Path

import numpy as np

# A leading minus marks a statement that people high in the trait disagree with.
STATEMENTS = {
    "sociable": [
        "A full house makes me happy",
        "I talk to strangers in queues",
        "I am the last to leave a party",
        "I would rather phone than text",
        "Karaoke is a fine idea",
        "I know my neighbours by name",
        "-A cancelled plan is a gift",
        "-I like eating lunch alone",
        "-Group chats wear me out",
        "-I need a quiet day after a busy one",
    ],
    "outdoors": [
        "I sleep well in a tent",
        "Rain is no reason to stay in",
        "I would swim in a cold lake",
        "I take the stairs",
        "Sunrise is worth the alarm",
        "I can name the trees on my street",
        "A holiday should involve boots",
        "-The sofa is my natural habitat",
        "-Insects ruin a picnic",
        "-I would drive to the corner shop",
    ],
    "curious": [
        "I read every label in a museum",
        "I order the dish I have never heard of",
        "I take things apart to see how they work",
        "I have several books on the go",
        "Maps are fun to look at",
        "I enjoy being proved wrong",
        "I look things up in the middle of dinner",
        "-Subtitles put me off a film",
        "-I go back to the same place every summer",
        "-Documentaries send me to sleep",
    ],
    "orderly": [
        "I make my bed every morning",
        "Five minutes early is on time",
        "I keep lists of my lists",
        "There is a right way to load a dishwasher",
        "I read the instructions first",
        "My inbox is nearly empty",
        "-I pack on the morning of the trip",
        "-My keys could be anywhere",
        "-Recipes are only suggestions",
        "-The best plans are made on the spot",
    ],
    "playful": [
        "A bad pun is a good pun",
        "I dance in the kitchen",
        "Fancy dress is worth the effort",
        "I would go down the slide",
        "I give names to household objects",
        "Board games make an evening",
        "I do voices when I tell a story",
        "-Pranks are never funny",
        "-Cartoons are for children",
        "-I hate surprises",
    ],
    "tender": [
        "I cry at films",
        "I remember birthdays",
        "I greet every dog I meet",
        "I keep old letters",
        "I apologise to furniture",
        "I cook for people who are sad",
        "I rescue spiders from the bath",
        "-I play to win",
        "-Honesty matters more than tact",
        "-I enjoy a good argument",
    ],
}
PULL = {"playful": 1.5, "curious": 1.0, "orderly": -0.7}


def survey(n_people: int, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    traits = {name: rng.normal(size=n_people) for name in STATEMENTS}
    columns = {}
    for trait, statements in STATEMENTS.items():
        for statement in statements:
            slope = -1.9 if statement.startswith("-") else 1.9
            rating = 5.5 + slope * traits[trait] + rng.normal(0, 1.5, n_people)
            columns[statement.lstrip("-")] = rating.round().clip(1, 10).astype(int)
    liking = sum(pull * traits[trait] for trait, pull in PULL.items()) + rng.logistic(size=n_people)
    return {name: columns[name] for name in sorted(columns)} | {
        "vibe": np.where(liking > 0, "yes", "no")
    }


if __name__ == "__main__":
    table = survey(120, seed=0)
    with Path(__file__).with_name("friends.csv").open("w", newline="") as file:
        rows = zip(*table.values(), strict=True)
        csv.writer(file, lineterminator="\n").writerows([list(table), *rows])
