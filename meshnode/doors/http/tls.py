"""Loads the HTTP server's TLS certificate, and the authority for client certificates."""

import ssl
from pathlib import Path

from cryptography import x509

from meshnode.doors.http.settings import Settings
from meshnode.model.errors import InvalidError


def context_of(settings: Settings) -> ssl.SSLContext | None:
    if settings.certificate is None:
        return None
    for name in ("certificate", "key", "client_ca"):
        if path := getattr(settings, name):
            _check_readable(name, path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["http/1.1"])
    try:
        # Without this callback, OpenSSL would prompt on the terminal for a passphrase.
        context.load_cert_chain(settings.certificate, settings.key, password=lambda: "")
    except ssl.SSLError:
        raise InvalidError(
            f"http.certificate, {settings.certificate}, and http.key, {settings.key or 'unset'},"
            " are not a certificate and its key. Both must be PEM, and the key must have no"
            " passphrase."
        ) from None
    if settings.client_ca:
        try:
            context.load_verify_locations(settings.client_ca)
        except ssl.SSLError:
            raise InvalidError(
                f"http.client_ca, {settings.client_ca}, holds no certificate. Name a PEM file with"
                " the authority that signs the clients' certificates."
            ) from None
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def names_in(certificate: Path) -> list[str]:
    """The DNS names that the certificate is for."""
    try:
        leaf = x509.load_pem_x509_certificate(certificate.read_bytes())
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound):
        return []
    return names.get_values_for_type(x509.DNSName)


def _check_readable(name: str, path: Path) -> None:
    try:
        path.open("rb").close()
    except OSError as fault:
        raise InvalidError(
            f"http.{name}, {path}, cannot be read: {fault.strerror}. Correct the path in"
            " config.toml, or the file's permissions."
        ) from None
