"""The rows of a preflight check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ringsight.errors import RingsightError

Verdict = Literal["pass", "warn", "FAIL"]
Finding = tuple[Verdict, str]


@dataclass(frozen=True)
class Row:
    subject: str
    verdict: Verdict
    detail: str


def tried(subject: str, attempt: Callable[[], Finding]) -> Row:
    try:
        return Row(subject, *attempt())
    except RingsightError as error:
        return Row(subject, "FAIL", str(error))
    except OSError as error:
        return Row(subject, "FAIL", f"{error}; check the path and this user's permissions")
