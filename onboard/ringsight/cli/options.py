"""Options that several commands share. They are named as the configuration's keys."""

import argparse
from pathlib import Path


def add_camera_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("camera")
    group.add_argument(
        "--lens", type=Path, metavar="F", help="calibration file; without one, no bearings"
    )
    add_lens_choice(group)
    add_view_options(group)


def add_lens_choice(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--lens-camera", metavar="NAME", help="which camera of a file with several")
    add("--lens-model", choices=["fisheye", "pinhole"], help="for an OpenCV file that does not say")


def add_view_options(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--mount", choices=["forward", "down", "up"], help="where the lens looks (forward)")
    add("--mirrored", action="store_const", const=True, help="the image is seen in a mirror")
    add("--field-deg", type=float, nargs=2, metavar=("LEAST", "MOST"), help="lit angles off axis")
    add("--mask", type=Path, metavar="F", help="an image that is black on the airframe")
    add("--views", choices=["auto", "panorama", "cylinder", "tiles", "raw"])


def add_input_size(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--input-size", metavar="WxH", help="the network's input")
