"""Lets a test write to a session's spans with SQL. It has its own encoder of the packs."""

import contextlib
import itertools

PACK_SPANS = 128


def field(numbers):
    base, most = min(numbers), max(numbers)
    if base == most:
        return base, b""
    digits = (len(str(most - base)) + 1) // 2 * 2
    return base, bytes.fromhex(f"%0{digits}d" * len(numbers) % tuple([n - base for n in numbers]))


def pack(spans):
    *numbers, attributes = zip(*spans)
    texts = [(text or "").encode() for text in attributes]
    numbers.append(list(itertools.accumulate(map(len, texts))))
    fields = (column for each in numbers for column in field(each))
    return len(spans), *fields, b"".join(texts) or None


@contextlib.contextmanager
def editable_spans(db):
    """Meanwhile `span_rows` is a table."""
    db.executescript("""
        CREATE TEMP TABLE span_rows (thread INTEGER, name INTEGER, start_ns INTEGER,
                                     duration_ns INTEGER, attributes TEXT);
        INSERT INTO temp.span_rows SELECT * FROM main.span_rows""")
    yield db
    rows = db.execute("SELECT * FROM temp.span_rows")
    packs = map(pack, iter(lambda: rows.fetchmany(PACK_SPANS), []))
    db.execute("DELETE FROM span_packs")
    db.executemany(f"INSERT INTO span_packs VALUES ({', '.join('?' * 12)})", packs)
    db.commit()
    db.execute("DROP TABLE temp.span_rows")
