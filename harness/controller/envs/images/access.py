"""What of the host a process in an image may touch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Access:
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    variables: tuple[str, ...] = ()  # that are set for it, even where the host happens to have the same value
    private: tuple[Path, ...] = ()  # folders whose new files no other sandbox or container sees
    is_confined: bool = False  # it makes namespaces and overlays of its own

    def __or__(self, other: "Access") -> "Access":
        return Access(
            self.read + other.read,
            self.write + other.write,
            self.variables + other.variables,
            self.private + other.private,
            self.is_confined or other.is_confined,
        )

    def mounts(self) -> list[tuple[Path, bool]]:
        """Each path with whether it is writable, outer ones first, so that the rule of an inner one wins."""
        modes = dict.fromkeys(self.read, False) | dict.fromkeys(self.write, True)
        return sorted((path, writable) for path, writable in modes.items() if path.exists() and path != Path("/"))
