"""Merges the classes of several data sets, and of models, into the ones that a user wants."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ringsight_training.thin import WIRE_NAMES

PAPER_CLASSES = {
    "car": (
        "cars",
        "van",
        "truck",
        "bus",
        "minibus",
        "vehicle",
        "vehicles",
        "moving car",
        "static car",
    ),
    "person": ("pedestrian", "people", "human", "humans"),
    "tree": ("trees", "vegetation"),
    "building": ("buildings", "house"),
    "wire": WIRE_NAMES,
}


def plain(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").replace("-", " ").split())


@dataclass(frozen=True)
class Merging:
    keep: Sequence[str] = ()  # none: all. One of the paper's takes in its kin
    merges: Sequence[tuple[str, Sequence[str]]] = ()  # a class, and those that become it

    def target(self, name: str) -> str | None:
        """None for a class that is left out."""
        for target, members in self.merges:
            if plain(name) in map(plain, [target, *members]):
                return target
        if not self.keep:
            return name
        same = (one for one in self.keep if plain(one) == plain(name))
        kin = (one for one in self.keep if plain(name) in PAPER_CLASSES.get(plain(one), ()))
        return next(same, None) or next(kin, None)

    def targets(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self.target, names))))

    def or_papers(self, names: Sequence[str]) -> "Merging":
        """For sources whose own classes are mostly not obstacles."""
        papers = Merging(tuple(PAPER_CLASSES))
        return replace(self, keep=papers.keep) if not self.keep and papers.targets(names) else self
