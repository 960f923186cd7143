"""A situation is a sound service, and the causes that are added to it."""

import hashlib
from dataclasses import dataclass
from typing import Optional, Union

from engines import Setup
from loads import Load
from plants import During, Plant

Plants = tuple[Union[Plant, During], ...]


@dataclass(frozen=True)
class Run:
    setup: Setup
    load: Load
    plants: Plants

    @property
    def key(self) -> str:
        """Situations that need the same run share it."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Cause:
    """A label, and what it stands for: plants, or a setup or load in place of the sound one."""

    rules: str  # the acceptable names, with spaces between them
    plants: Plants = ()
    setup: Optional[Setup] = None
    load: Optional[Load] = None
    rank: Optional[int] = None
    function: Optional[str] = None


@dataclass(frozen=True)
class Situation:
    name: str
    report: str  # the public report that it is drawn from
    story: str
    setup: Setup
    load: Load
    causes: tuple[Cause, ...] = ()
    plants: Plants = ()  # in every run
    oddity: Optional[Cause] = None  # in a healthy situation, what must prove to cost nothing

    @property
    def changes(self) -> tuple[Cause, ...]:
        return (self.oddity,) if self.oddity else self.causes

    def run(self, without: Optional[Cause] = None) -> Run:
        setup, load, plants = self.setup, self.load, self.plants
        for change in self.changes:
            if change is not without:
                setup, load = change.setup or setup, change.load or load
                plants += change.plants
        return Run(setup, load, plants)

    @property
    def runs(self) -> list[Run]:
        """The one to diagnose, and then each intervention."""
        return [self.run(), *map(self.run, self.changes)]
