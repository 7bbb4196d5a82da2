"""A package's releases."""

import tempfile
from pathlib import Path

from packaging.version import Version

from harness.controller.envs import uv
from harness.errors import BuildError


def between(python: Path, package: str, oldest: Version, newest: Version) -> list[Version]:
    """Both ends, and each release for this Python between them that is neither yanked nor a pre-release.

    uv has no command that lists releases. Asking it for the newest one, again and again, finds just those that it would
    install, wherever the user's settings make it look.
    """
    found = [newest]
    with tempfile.TemporaryDirectory() as nowhere:
        options = ["--target", nowhere, "--no-deps", "--prerelease=disallow"]
        while True:
            try:
                (change,) = uv.dry_run(python, *options, f"{package}>={oldest.public},<{found[-1].public}")
            except BuildError as error:
                if uv.is_unsolvable(error):
                    break
                raise BuildError(f"The releases of {package} could not be listed.\n{error}") from None
            release = Version(Version(change.partition("==")[2]).public)
            if release <= oldest:
                break
            found.append(release)
    return [oldest, *reversed(found)]
