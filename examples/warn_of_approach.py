"""Warns of anything that will reach the aircraft soon: python warn_of_approach.py CAMERA [ENDPOINT]

What grows while its bearing stays the same is on a collision course. The camera needs a lens file.
"""

import sys
from collections.abc import Iterator

from ringsight import Client, Unavailable
from ringsight.wire.results import Seen

WARN_WITHIN_S = 4.0
MOST_DRIFT_RAD = 0.35  # in the time that is left: it then passes within a third of its range


def warnings(seen: Seen) -> Iterator[str]:
    for one in seen.detections:
        contact_s, rate = one.time_to_contact_s, one.angular_rate_rad_s
        if one.bearing is None:
            sys.exit(f"{seen.camera} has no lens file, so there are no bearings to watch")
        if contact_s is None or rate is None or contact_s > WARN_WITHIN_S:
            continue
        # Without an attitude the aircraft's own turning is in the rate, and could hide a threat.
        if seen.pose is None or rate * contact_s < MOST_DRIFT_RAD:
            yield (
                f"{one.label} #{one.track_id} at {one.azimuth_deg:+.0f} degrees: contact in "
                f"{contact_s - seen.age_s:.1f} s, give or take {one.time_to_contact_sigma_s:.1f}"
            )


def main(camera: str, endpoint: str = "tcp://127.0.0.1:5590") -> None:
    with Client(endpoint, max_age_s=0.5) as eyes:
        while True:
            try:
                for warning in warnings(eyes.next(camera, timeout_s=0.5)):
                    print(warning, flush=True)
            except Unavailable as why:
                print(f"blind, not clear: {why}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
