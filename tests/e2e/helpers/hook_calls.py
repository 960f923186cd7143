"""A hook passes arguments on in one way from Python 3.11, and in another before it."""

CALLS = """
    from npuprof import _agent
    seen, argument = [], object()

    def echo(*values, **named):
        return values, named

    def note(*values, **named):
        seen.append((values, named))

    for is_on in False, True:
        hooked = _agent.hooked(echo, note, seen.append, seen.append, is_on)
        hooked(), hooked(1, 2), hooked(a=1), hooked(1, 2, 3, 4, 5, 6, b=7, a=8)
    result, before = seen[:], sys.getrefcount(argument)
    hooked(argument, a=argument), seen.clear()
    assert sys.getrefcount(argument) == before
"""


def assert_arguments_pass(agent):
    calls = [[[], {}], [[1, 2], {}], [[], {"a": 1}], [[1, 2, 3, 4, 5, 6], {"b": 7, "a": 8}]]
    assert agent.run(CALLS) == 2 * calls, "as the results while off, then as the handler got them"
