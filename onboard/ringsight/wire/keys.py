"""CURVE keys, in ZeroMQ's certificate files: NAME.key is public, NAME.key_secret is not."""

import os
import re
from pathlib import Path

import zmq

from ringsight.errors import ConfigError, OutputError
from ringsight.files import read_text

KeyPath = str | os.PathLike[str]


def _read_key(path: Path, kind: str) -> bytes:
    z85_key = r"[\w.\-:+=^!/*?&<>()\[\]{}@%$#]{40}"
    line = rf"""^\s*{kind}-key\s*=\s*["']?({z85_key})["']?\s*$"""
    match = re.search(line, read_text(path, "key file", ConfigError), re.MULTILINE | re.ASCII)
    if not match:
        suffix = ".key_secret" if kind == "secret" else ".key"
        raise ConfigError(f"{path} holds no {kind} key; give a {suffix} file from ringsight keys")
    return match[1].encode()


def read_public_key(path: KeyPath) -> bytes:
    return _read_key(Path(path), "public")


def read_key_pair(path: KeyPath) -> tuple[bytes, bytes]:
    """The public and the secret key."""
    secret = _read_key(Path(path), "secret")
    return read_public_key(path), secret


def write_key_pair(name: Path) -> tuple[Path, Path]:
    public, secret = (key.decode() for key in zmq.curve_keypair())
    paths = Path(f"{name}.key"), Path(f"{name}.key_secret")
    for path in paths:
        if path.exists():
            raise OutputError(f"{path} exists, and its peers know it; choose another name")
    shared = f'curve\n    public-key = "{public}"\n'
    private = f'{shared}    secret-key = "{secret}"\n'
    for path, text, mode in zip(paths, (shared, private), (0o644, 0o600), strict=True):
        path.touch(mode, exist_ok=False)
        path.write_text(text)
    return paths
