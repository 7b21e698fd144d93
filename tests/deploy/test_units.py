"""The units and the install script, as far as they can be checked without installing."""

import shutil
import subprocess
from pathlib import Path

import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is absent")


def verify(folder, name, text):
    """systemd wants the programs to exist, so another stands in for them."""
    for program in ("/opt/ringsight/bin/ringsight", "/usr/bin/docker", "/usr/bin/nvidia-modprobe"):
        text = text.replace(program, shutil.which("true"))
    (folder / name).write_text(text)
    # Without this option a misspelt key is only a warning.
    command = ["systemd-analyze", "verify", "--recursive-errors=no", folder / name]
    return subprocess.run(command, capture_output=True, text=True)


@needs_systemd
@pytest.mark.parametrize("name", ["ringsight.service", "ringsight-container.service"])
def test_systemd_accepts_the_unit_and_would_notice_a_typo(tmp_path, name):
    text = (DEPLOY / name).read_text()
    done = verify(tmp_path, name, text)
    assert (done.returncode, done.stderr) == (0, "")
    assert verify(tmp_path, name, text.replace("Restart=", "Restrat=")).returncode != 0


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is absent")
def test_the_install_script_passes_shellcheck():
    done = subprocess.run(["shellcheck", DEPLOY / "install.sh"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
