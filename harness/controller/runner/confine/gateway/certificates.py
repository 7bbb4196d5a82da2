"""To tell a read from a write, the gateway must end a job's TLS itself. Its authority lasts for one command."""

import contextlib
import functools
import ssl
from pathlib import Path

import certifi
import trustme


class Certificates:
    def __init__(self) -> None:
        self._trusted = trustme.CA(organization_name="training-harness gateway")
        self.authority = self._trusted.cert_pem.bytes().decode()

    def for_job(self, host: str, is_genuine: bool) -> ssl.SSLContext:
        """A server that the user would not trust gets a certificate that the job does not trust either."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (self._trusted if is_genuine else trustme.CA()).issue_cert(host).configure_cert(context)
        return context


@functools.cache
def for_server(bundles: tuple[str, ...], verifies: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which many a company's own authority fails
    for bundle in [certifi.where(), *bundles]:
        with contextlib.suppress(OSError):
            context.load_verify_locations(**{"capath" if Path(bundle).is_dir() else "cafile": bundle})
    if not verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
