"""make_mutants.py FOLDER COUNT SEEDS...: writes the seeds and so many variants of them into FOLDER.

They follow from the seeds alone. libFuzzer's own do not, even with -seed: it steers by coverage,
which varies with the clock, threads and addresses.
"""

from __future__ import annotations

import random
import sys
from pathlib import Path

MARKS = [bytes([mark]) for mark in b"\0\n \"'%&,-.:;=[\\]{}\x7f\x80\xff"]
NUMBERS = [b"0", b"-1", b"1e999", b"nan", b"4294967296", b"9223372036854775808", b"null"]
EDGES = [bytes(8), b"\xff" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\xff" * 7 + b"\x7f"]


def piece_of(data: bytes, rng: random.Random) -> bytes:
    start = rng.randint(0, len(data))
    return data[start : start + rng.choice([1, 4, 16, 256])]


def mutate(data: bytes, seeds: list[bytes], rng: random.Random) -> bytes:
    """Overwrites, inserts, deletes or cuts off, in one place."""
    at = rng.randint(0, len(data))
    new = rng.choice(
        [
            rng.randbytes(1),
            rng.choice(MARKS),
            rng.choice(NUMBERS),
            rng.choice(EDGES),
            piece_of(rng.choice(seeds), rng),
            b"",
        ]
    )
    (removed,) = rng.choices([len(new), 0, rng.randint(1, 16), len(data)], weights=[10, 4, 4, 1])
    return data[:at] + new + data[at + removed :]


def main(folder: Path, count: int, seed_folders: list[Path]) -> None:
    seeds = [path.read_bytes() for each in seed_folders for path in sorted(each.glob("*"))]
    rng, inputs = random.Random(1), list(seeds)
    for _ in range(count):
        data = rng.choice(seeds)
        for _ in range(rng.choice([1, 1, 2, 4, 8])):
            data = mutate(data, seeds, rng)
        inputs.append(data)
    folder.mkdir()
    for number, data in enumerate(inputs):
        (folder / str(number)).write_bytes(data)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), [Path(word) for word in sys.argv[3:]])
