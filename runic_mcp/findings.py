"""What `validate` and `doctor` report."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    """A file, a package or a client."""
    message: str
    """The cause and, unless all is well, the fix."""
