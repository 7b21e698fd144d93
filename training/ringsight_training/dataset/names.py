"""Merges the classes of several data sets, and of models, into the ones that a user wants."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from ringsight_training.errors import DataError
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


def counted_as(
    labels: Iterable[str], names: Sequence[str], merged: Mapping[str, str]
) -> list[str | None]:
    """For each of a model's classes, the data set's: its own name, or the one that took it in."""
    known = {plain(name): name for name in names}
    return [known.get(own) or known.get(plain(merged.get(own, ""))) for own in map(plain, labels)]


@dataclass(frozen=True)
class Merging:
    keep: Sequence[str] = ()  # none: all. One of the paper's takes in its kin
    merges: Sequence[tuple[str, Sequence[str]]] = ()  # a class, and those that become it
    spellings: Mapping[str, str] = field(default_factory=dict)

    def target(self, name: str) -> str | None:
        """None for a class that is left out."""
        for target, members in self.merges:
            if plain(name) in map(plain, [target, *members]):
                return target
        if not self.keep:
            return self.spellings.get(plain(name), name)
        same = (one for one in self.keep if plain(one) == plain(name))
        kin = (one for one in self.keep if plain(name) in PAPER_CLASSES.get(plain(one), ()))
        return next(same, None) or next(kin, None)

    def targets(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self.target, names))))

    def taken_in(self, names: Iterable[str], before: Mapping[str, str]) -> dict[str, str]:
        """What each of the classes that change their name becomes; also those merged `before`."""
        now = {**{plain(name): name for name in names}, **before}
        targets = {old: self.target(name) for old, name in now.items()}
        return {old: new for old, new in targets.items() if new and plain(new) != old}

    def spelt_as(self, names: Sequence[str]) -> "Merging":
        """So that one source's Car and another's car are one class."""
        return replace(self, spellings={plain(name): name for name in reversed(names)})

    def check(self, names: Sequence[str]) -> None:
        """The paper's classes may be absent, so that one list serves every source."""
        known = {plain(name) for name in [*names, *(target for target, _ in self.merges)]}
        wanted = [name for name in self.keep if plain(name) not in PAPER_CLASSES]
        for name in [*wanted, *(name for _, members in self.merges for name in members)]:
            if plain(name) not in known:
                close = get_close_matches(name, names) or list(dict.fromkeys(names))[:20]
                raise DataError(f"there is no class {name!r}; use {', '.join(close)}")

    def or_papers(self, names: Sequence[str]) -> "Merging":
        """For sources whose own classes are mostly not obstacles."""
        papers = Merging(tuple(PAPER_CLASSES))
        return replace(self, keep=papers.keep) if not self.keep and papers.targets(names) else self
