"""For made-up sessions: after this statement, a connection can INSERT INTO the view stack_rows."""

IS_ALIKE = "(stack, state, span, holds_gil) IS (new.stack, new.state, new.span, new.holds_gil)"
WRITABLE_STACK_ROWS = f"""
CREATE TEMP TRIGGER add_sample INSTEAD OF INSERT ON main.stack_rows BEGIN
    INSERT INTO stack_kinds SELECT NULL, new.stack, new.state, new.span, new.holds_gil
    WHERE NOT EXISTS (SELECT 1 FROM stack_kinds WHERE {IS_ALIKE});
    INSERT INTO stack_log SELECT new.thread, new.time_ns, new.duration_ns, json_array(1000 * id)
    FROM stack_kinds WHERE {IS_ALIKE};
END;
"""
