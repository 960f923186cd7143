"""What the agent's libraries ask of glibc. tests/packages really loads them under 2.28."""

import pytest

from glibc import AGENTS, newer_than_oldest


@pytest.mark.parametrize("library", AGENTS)
def test_the_agent_asks_for_nothing_that_glibc_2_28_lacks(prefix, library):
    """To mend a failure, see agent/glibc/meson.build."""
    assert newer_than_oldest(prefix / library) == []


def test_the_check_objects_to_an_ordinary_program(prefix):
    assert "__libc_start_main@GLIBC_2.34" in newer_than_oldest(prefix / "bin/npuprofd")
