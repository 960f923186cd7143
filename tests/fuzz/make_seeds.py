"""make_seeds.py FOLDER: writes the seeds that are not text into FOLDER/NAME/."""

import contextlib
import json
import sqlite3
import struct
import sys
import tempfile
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
        + record(12, 8, "8Q2I", number % 3, *range(time + 5, time + 40, 5), 2, 0)
        + record(9, UNKNOWN, "QQQ", time + 50, time + 50, number)
        + record(7, 1, "QQ", time + 60, time + 60, tail=output)
    )


def stack(serial):
    fields = 100 * serial, 100, 40, serial, 0, 1, 50, 1, 2, b"worker"
    return record(15, 77, "Q5IHBB16s", *fields, tail=struct.pack("<HHIHHI", 1, 2, 9, 1, 2, serial))


def arena():
    facts = {b"instance": b"m", b"instance_id": b"1", b"rank": b"0", b"world_size": b"2"}
    catalog = entry(1, b"forward") + entry(1, b"gc") + entry(2, b"warning.x", b"y")
    catalog += entry(3, b"step") + entry(3, b"engine.py")
    catalog += b"".join(entry(2, *fact) for fact in facts.items())
    attributes = struct.pack("<IIqIIdIIQ8s", 2, 0, 7, 1, 1, 0.5, 0, 2, 4, b"text")
    spans = (
        record(2, 77, "16s", b"worker")
        + record(3, 1, "QQ", 100, 200)
        + record(4, 2, "QQ", 100, 300, tail=attributes)
        + record(5, 2, "Qd", 150, 1.5)
        + b"".join(map(stack, (1, 2, 4)))
        + record(1, 0, "8x")
    )
    life = request(0, 10) + request(1, 20) + b"".join(batch(n, n * 100) for n in (1, 2, 3))
    end = request(2, 400) + request(3, 500, b"stop", 2) + request(0, 600)
    kernels = b"".join(
        record(13, 2, "QQIHH", time, time + 9, 1, 0, 2)
        + record(14, 1, "QQIHHQII", time + 5, time + 20, 0, 0, 3, 4096, 11, 2)
        for time in (90, 110, 210, 900)
    )
    open_span = bytes([32]) + struct.pack("<IIIxxxxQI", 0, 77, 1, 120, 1)
    steps = (
        step(0, catalog)
        + step(1, spans)
        + step(5, life)
        + step(13, kernels)
        + step(3)
        + step(9, end)
    )
    return [
        bytes([options]) + steps + step(2, open_span) for options in (0, 1, 2, 4, 24, 25, 33, 56)
    ]


def messages():
    hello = step(1, struct.pack("<IIIIq", 1, 1, 64 << 10, 1, 0))
    window = struct.pack("<II256s256s", 5, 1, b"model", b"1") + b'{"duration": "5s"}'
    news = struct.pack("<III", 3, 0, 0), b"\4\0\0\0", struct.pack("<II", 12, 0) + stack(0)
    return [hello + b"".join(step(0, each) for each in news), step(0, window)]


def config():
    lines = (ROOT / "etc/npuprofd.conf").read_bytes().splitlines(keepends=True)
    return [b"".join(line[1:] for line in lines if line[1:2].islower())]


def session():
    files = [path.read_bytes() for path in sorted(ROOT.glob("tests/sessions/*.db"))]
    extremes = [step(n, bytes([0, 1, 1 + n % 2])) + bytes([n]) for n in range(160)]
    return files + extremes


def operators():
    """In the order of the names in fuzz_operators.c."""
    sys.path.insert(0, str(ROOT / "tests/e2e/helpers"))
    import profiles

    traffic = {"Transport Type": "HCCS", "Transit Size(MB)": 2, "Transit Time(ms)": 0.5}
    times = {"Start Timestamp(us)": 5, "Elapse Time(ms)": 1, "Wait Time(ms)": 0.25}
    call = {"Communication Time Info": times, "Communication Bandwidth Info": {"SDMA": traffic}}
    task = {"transport type": "SDMA", "link type": "HCCS", "src rank": 0, "size(Byte)": 8}
    events = [
        *profiles.trace(),
        profiles.event("Memcpy", profiles.HCCL, 1, 190, 2, args=task),
        profiles.event("ProfilerStep#1", 1, 1, -1001, 9, cat="cpu_op", args={"Input Dims": [[2]]}),
        profiles.event("APP/HBM", 3, 0, 0, 0, ph="C", args={"KB": 4}),
        profiles.event("Free", 4, 0, 0, 600),
    ]
    files = [
        (0, events),
        (0, {"schemaVersion": 1, "traceEvents": events[-4:], "baseTimeNanoseconds": 7}),
        (1, profiles.kernel_table()),
        (2, database(TASKS)),
        (3, {"step1": {"p2p": {"hcom_send@7": call}}}),
        (4, {"step1": {"p2p": {"send-total@7": {"0-1": traffic}}}}),
        (5, database(ANALYSIS)),
        (6, "Component;Timestamp(us);Total Reserved(MB)\nPTA;5,5;1,5\n"),
        (7, "Step,Computing,Overlapped,Communication,Free\n1,200,60,220,100\n"),
        (8, {"rank_id": 1, "parallel_group_info": {"g": {"global_ranks": [1, 3]}}}),
    ]
    texts = [(n, json.dumps(c) if isinstance(c, (list, dict)) else c) for n, c in files]
    return [bytes([n]) + (c.encode() if isinstance(c, str) else c) for n, c in texts]


TASKS = """
create table STRING_IDS as select 1 id, 'mm' value;
create table TASK as select 5 startNs, 9 endNs, 0 deviceId, 1 globalTaskId, 1 connectionId;
create table COMPUTE_TASK_INFO as select 1 name, 1 globalTaskId, 1 taskType;
create table COMMUNICATION_OP as select 1 opName, 7 startNs, 20 endNs, 1 groupName;
create table CANN_API as select 1 startNs, 2 endNs, 3 globalTid, 1 connectionId, 1 name;
"""
ANALYSIS = """
create table CommAnalyzerTime as select 'a' hccl_op_name, 5 start_timestamp, 1 elapse_time;
create table CommAnalyzerMatrix as select 0 src_rank, 1 dst_rank, 1 transit_size, 1 transit_time;
"""


def database(script):
    with tempfile.NamedTemporaryFile() as file:
        with contextlib.closing(sqlite3.connect(file.name)) as db:
            db.executescript("pragma page_size = 512;" + script)
        return file.read()


if __name__ == "__main__":
    for make in (arena, config, messages, operators, session):
        folder = Path(sys.argv[1], make.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (folder / f"seed-{number}").write_bytes(seed)
