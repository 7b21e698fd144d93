"""Objects as the tracker takes them: circles on the sphere."""

from dataclasses import dataclass

from ringsight.arrays import Bools, Floats, Ints

_CENTRE_NOISE, _LEAST_NOISE_RAD = 0.4, 0.002  # of a radius; and about a pixel
_SIZE_NOISE = 0.04


@dataclass(frozen=True, slots=True)
class Sightings:
    directions: Floats  # (N, 3), unit length
    radii_rad: Floats
    class_ids: Ints
    is_cut: Bools  # by the edge of the picture: its size says little, and its centre is off

    def __len__(self) -> int:
        return len(self.radii_rad)

    @property
    def variances(self) -> Floats:
        return (_CENTRE_NOISE * self.radii_rad + _LEAST_NOISE_RAD) ** 2

    @property
    def size_variances(self) -> Floats:
        return (_SIZE_NOISE + 0.25 * _LEAST_NOISE_RAD / self.radii_rad) ** 2

    def take(self, rows: Ints) -> "Sightings":
        return Sightings(*(getattr(self, name)[rows] for name in self.__slots__))
