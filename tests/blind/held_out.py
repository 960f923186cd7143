"""The half to score once, at the end. Do not read it if you work on the diagnosis."""

from situation import Situation

SITUATIONS: list[Situation] = []
