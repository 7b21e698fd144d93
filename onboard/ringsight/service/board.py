"""What the computer says about itself."""

import mmap
from contextlib import suppress
from pathlib import Path

THERMAL_ZONES = Path("/sys/class/thermal")


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def temperatures_c(zones: Path = THERMAL_ZONES) -> dict[str, float]:
    found: dict[str, float] = {}
    for zone in zones.glob("thermal_zone*"):
        # An Orin's zones for units that are switched off answer EAGAIN, which reads as None.
        with suppress(OSError, ValueError, TypeError):
            name = (zone / "type").read_text().strip()
            degrees = int((zone / "temp").read_bytes()) / 1000
            if degrees > -100:  # older drivers say -256 for off
                found[name] = max(degrees, found.get(name, degrees))
    return found
