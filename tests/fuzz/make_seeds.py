"""make_seeds.py FOLDER: writes the seeds that are not text into FOLDER/NAME/."""

import struct
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
UNKNOWN = 2**32 - 1


def step(tag, data=b""):
    return struct.pack("<BH", tag, len(data)) + data


def pad(data, alignment):
    return data + bytes(-len(data) % alignment)


def record(kind, argument, layout, *fields, tail=b""):
    body = pad(struct.pack("<" + layout, *fields) + tail, 8)
    return struct.pack("<II", (8 + len(body)) << 8 | kind, argument) + body


def entry(kind, key, value=b""):
    return struct.pack("<BBH", kind, len(key), len(value)) + key + value


def request(event, time, reason=b"", output_tokens=UNKNOWN):
    fields = time, time, 0, 9, output_tokens, UNKNOWN, 1, len(reason), 1
    return record(6, event, "QQQIIIHHH6x", *fields, tail=b"a" + reason + b"c")


def batch(number, time):
    member = pad(struct.pack("<IIHH", 1, 9 + number, number == 1, 1) + b"a", 4)
    output = pad(struct.pack("<II", 1, 1) + b"a", 4)
    return (
        record(8, 1, "QQQQd6I", time, time, number, number, 0.5, 0, 1, 0, 64, 0, 1, tail=member)
        + record(9, UNKNOWN, "QQQ", time + 50, time + 50, number)
        + record(7, 1, "QQ", time + 60, time + 60, tail=output)
    )


def arena():
    facts = {b"instance": b"m", b"instance_id": b"1", b"rank": b"0", b"world_size": b"2"}
    catalog = entry(1, b"forward") + entry(1, b"gc") + entry(2, b"warning.x", b"y")
    catalog += b"".join(entry(2, *fact) for fact in facts.items())
    attributes = struct.pack("<IIqIIdIIQ8s", 2, 0, 7, 1, 1, 0.5, 0, 2, 4, b"text")
    spans = (
        record(2, 77, "16s", b"worker")
        + record(3, 1, "QQ", 100, 200)
        + record(4, 2, "QQ", 100, 300, tail=attributes)
        + record(5, 2, "Qd", 150, 1.5)
        + record(1, 0, "8x")
    )
    life = request(0, 10) + request(1, 20) + b"".join(batch(n, n * 100) for n in (1, 2, 3))
    end = request(2, 400) + request(3, 500, b"stop", 2) + request(0, 600)
    open_span = bytes([32]) + struct.pack("<IIIxxxxQI", 0, 77, 1, 120, 1)
    steps = step(0, catalog) + step(1, spans) + step(5, life) + step(3) + step(9, end)
    return [bytes([options]) + steps + step(2, open_span) for options in (0, 1, 2, 4, 24, 25)]


def messages():
    hello = step(1, struct.pack("<IIIIq", 1, 1, 64 << 10, 1, 0))
    window = struct.pack("<II256s256s", 5, 1, b"model", b"1") + b'{"duration": "5s"}'
    return [hello + step(0, struct.pack("<III", 3, 0, 0)) + step(0, b"\4\0\0\0"), step(0, window)]


def config():
    lines = (ROOT / "etc/npuprofd.conf").read_bytes().splitlines(keepends=True)
    return [b"".join(line[1:] for line in lines if line[1:2].islower())]


def session():
    files = [path.read_bytes() for path in sorted(ROOT.glob("tests/sessions/*.db"))]
    extremes = [step(n, bytes([0, 1, 1 + n % 2])) + bytes([n]) for n in range(160)]
    return files + extremes


if __name__ == "__main__":
    for make in (arena, config, messages, session):
        folder = Path(sys.argv[1], make.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (folder / f"seed-{number}").write_bytes(seed)
