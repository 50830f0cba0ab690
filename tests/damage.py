"""What can befall a stored file."""

import os

SEED = 7
HARMS = ["flip", "cut", "remove"]


def harm(path, how, chance):
    """`chance` is a seeded `random.Random`, which chooses the place."""
    content = bytearray(path.read_bytes())
    place = chance.randrange(len(content))
    if how == "remove":
        path.unlink()
    elif how == "cut":
        os.truncate(path, place)
    else:
        content[place] ^= 1
        path.write_bytes(content)
