"""Small operator profiles in the vendor's formats, and what the operator tests share."""

import csv
import io
import json

BASE_NS = 1_736_408_883_704_643_211  # a double holds this only to 256 ns
HEADER = "Step Id,Stream ID,Name,Type,Accelerator Core,Start Time(us),Duration(us),Input Shapes"
HOST, CANN, HARDWARE, HCCL = 4242, 3170820320, 3170820512, 3170820576

# Name, type, core, start and duration in microseconds from BASE_NS.
KERNELS = [
    ("mm_1", "MatMul", "AI_CORE", 0, 100),
    ("add_1", "Add", "AI_VECTOR_CORE", 150, 50),
    ("hcom_allReduce__1_0_1", "hcom_allReduce_", "HCCL", 180, 220),
    ("mm_2", "MatMul", "AI_CORE", 300, 40),
    ("top_1", "TopK", "AI_CPU", 450, 10),
]
TIMES = {"computing_us": 200, "communication_us": 220, "overlapped_us": 60, "free_us": 100}


def stamp(offset_us):
    return "{}.{:03}".format(*divmod(BASE_NS + offset_us * 1000, 1000))


def kernel_table(kernels=KERNELS, steps=None):
    lines = [
        f'{steps[i] if steps else 1},2,{name},{kind},{core},{stamp(start)}\t,{duration},"""4,8;8"""'
        for i, (name, kind, core, start, duration) in enumerate(kernels)
    ]
    return "\r\n".join([HEADER, *lines, ""])


def event(name, pid, tid, start, duration, **more):
    times = {"ts": stamp(start), "dur": duration}
    return {"ph": "X", "name": name, "pid": pid, "tid": tid} | times | more


def trace(kernels=KERNELS):
    """Each kernel is launched 1 ms before it starts. The names of the processes come last."""
    events = []
    for i, (name, _, core, start, duration) in enumerate(kernels):
        is_hccl = core == "HCCL"
        place = {"pid": HCCL, "tid": 0} if is_hccl else {"pid": HARDWARE, "tid": 2}
        args = {"alg_type": "MESH"} if is_hccl else {"Task Type": core}
        flow = {"name": "torch_to_npu", "cat": "async_npu", "id": BASE_NS + i}
        events += [
            event("aten::op", HOST, HOST, start - 1000, 5, cat="cpu_op"),
            event(name, *place.values(), start, duration, args=args),
            flow | {"ph": "s", "pid": HOST, "tid": HOST, "ts": stamp(start - 1000)},
            flow | place | {"ph": "f", "ts": stamp(start)},
        ]
    for pid, name in (HOST, "Python"), (HARDWARE, "Ascend Hardware"), (HCCL, "HCCL"):
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
    return events


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def torch_folder(parent, rank, **files):
    """`files` go by their names, with _ for the dot."""
    folder = parent / f"worker{rank}_ascend_pt"
    write(folder / f"profiler_info_{rank}.json", {"rank_id": rank})
    for name, content in ({"kernel_details_csv": kernel_table()} | files).items():
        write(folder / "ASCEND_PROFILER_OUTPUT" / ".".join(name.rsplit("_", 1)), content)
    return folder


def times(row):
    return {key: row[key] for key in TIMES}


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


class Imported:
    def __init__(self, npuprof, source, folder):
        self.npuprof, self.path = npuprof, folder / "imported.db"
        self.summary = npuprof.json("import", source, "-o", self.path, "-f")
        self.ranks = self.summary["ranks"]
        self.warnings = "\n".join(self.summary["receipt"]["warnings"])

    def report(self, *options):
        return self.npuprof.json("operators", self.path, "--top", 10000, *options)

    def table(self, name, *options):
        return rows_of(self.npuprof("operators", self.path, "--csv", name, *options).stdout)
