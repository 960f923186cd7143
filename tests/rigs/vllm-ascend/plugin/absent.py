"""Packages whose modules can be imported and whose members can be named, but not used."""

import functools
import sys
from importlib.machinery import ModuleSpec


class Absent(type):
    def __getattr__(cls, name):
        return member(name)

    def __call__(cls, *arguments, **options):
        if len(arguments) == 1 and callable(arguments[0]):  # a decorator
            return arguments[0]
        raise NotImplementedError(f"the rig has no {cls.__name__}")


@functools.cache
def member(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return Absent(name, (), {})


class Importer:
    def __init__(self, package, members):
        self.package, self.members = package, members

    def find_spec(self, name, path, target=None):
        is_ours = name.partition(".")[0] == self.package
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        vars(module).update(self.members.get(module.__name__, {}), __getattr__=member)


def install(package, members=()):
    """`members` has what is not absent, by module."""
    sys.meta_path.append(Importer(package, dict(members)))
