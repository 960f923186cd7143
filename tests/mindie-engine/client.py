"""What MindIE has compiled in: the vendor's clients, which turn calls into text."""

import contextlib
import ctypes
import json
import os
import sqlite3
import threading
import time

INFO, DETAILED = 20, 30


def load_library():
    """From where the C++ client takes it."""
    home = os.path.realpath(os.environ["ASCEND_HOME_PATH"])
    library = ctypes.CDLL(f"{home}/lib64/libms_service_profiler.so", os.RTLD_LAZY)
    library.IsEnable.restype = library.IsValidDomain.restype = ctypes.c_bool
    library.StartSpanWithName.restype = ctypes.c_uint64
    return library


class RawCapture:
    """Stands in for the vendor's library, and writes its file. The log is left, as by a kill."""

    def __init__(self, folder):
        path = f"{folder}/ms_service_node-a-{os.getpid()}.db"
        self.db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self.db.executescript("""PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
                                 CREATE TABLE Meta (name TEXT, value TEXT, slice TEXT)""")
        self.AddMetaInfo(b"hostname", b"node-a")
        self.AddMetaInfo(b"ppid", str(os.getppid()).encode())

    def _insert(self, table, **row):
        row |= {"pid": os.getpid(), "tid": threading.get_native_id()}
        self.db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(row)})")
        values = [value.decode() if isinstance(value, bytes) else value for value in row.values()]
        self.db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", values)

    def IsEnable(self, level):
        return True

    def IsValidDomain(self, domain):
        return True

    def AddMetaInfo(self, key, value):
        self.db.execute("INSERT INTO Meta VALUES (?, ?, '')", (key.decode(), value.decode()))

    def StartSpanWithName(self, name):
        return time.time_ns()

    def EndSpan(self, span):
        pass

    def MarkSpanAttr(self, text, span):
        self._insert("Mstx", message=text, flag=2, timestamp=span.value, endTimestamp=now())

    def MarkEvent(self, text):
        self._insert("Mstx", message=text, flag=1, timestamp=now(), endTimestamp=now())

    def SpanEndEx(self, name, domain, text, span):
        duration = now() - span.value
        self._insert(
            "slice", timestamp=span.value, duration=duration, name=name, cat=domain, args=text
        )

    def MarkEventEx(self, name, domain, text):
        self._insert("slice", timestamp=now(), duration=0, name=name, cat=domain, args=text)


def now():
    return time.time_ns()


def spell(value, quote):
    """As C++ does: nothing is escaped, and a boolean is a digit."""
    if isinstance(value, dict):
        return (
            "{" + ",".join(f"{quote}{k}{quote}:{spell(v, quote)}" for k, v in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ",".join(spell(item, quote) for item in value) + "]"
    if isinstance(value, str):
        return quote + value + quote
    return f"{value:f}" if isinstance(value, float) else str(int(value))


class Client:
    """The dialects are "caret" and "json" (C++), "python-old" and "python"."""

    def __init__(self, library, dialect):
        self.library, self.dialect = library, dialect
        self.uses_old_calls = dialect in ("caret", "python-old")

    def is_on(self, domain, level=INFO):
        asks = not self.uses_old_calls
        return self.library.IsEnable(level) and (
            not asks or self.library.IsValidDomain(domain.encode())
        )

    def _text(self, name, domain, kind, fields):
        fields = {**fields, "type": kind}
        if self.uses_old_calls:
            fields = {"domain": domain, **fields} | ({"name": name} if name else {})
        if self.dialect == "caret":
            return (spell(fields, "^")[1:-1] + ",").encode()
        return (spell(fields, '"') if self.dialect == "json" else json.dumps(fields)).encode()

    def event(self, name, domain, fields=None, level=INFO):
        if not self.is_on(domain, level):
            return
        text = self._text(name, domain, 3 if self.dialect == "json" else 0, fields or {})
        if self.uses_old_calls:
            self.library.MarkEvent(text)
        else:
            self.library.MarkEventEx(name.encode(), domain.encode(), text)

    def link(self, http_id, number):
        self.event(
            "" if self.uses_old_calls else "Link", "Request", {"from": http_id, "to": number}
        )

    def begin(self, name, domain, level=INFO):
        """A span begun while off has neither a handle nor a name."""
        if not self.is_on(domain, level):
            return "", domain, level, 0
        return name, domain, level, self.library.StartSpanWithName(name.encode())

    def end(self, span, fields=None):
        name, domain, level, handle = span
        if not self.is_on(domain, level):
            return
        text, handle = self._text(name, domain, 2, fields or {}), ctypes.c_uint64(handle)
        if self.uses_old_calls:
            self.library.MarkSpanAttr(text, handle)
        else:
            self.library.SpanEndEx(name.encode(), domain.encode(), text, handle)
        self.library.EndSpan(handle)

    @contextlib.contextmanager
    def span(self, name, domain, fields=None, level=INFO):
        span = self.begin(name, domain, level)
        yield
        self.end(span, fields)
