"""Reads `delivery.proxy`, `delivery.ca_file` and OpenSSL's variables."""

import os
import ssl
from pathlib import Path

from mcp_hooks._util.errors import ConfigError
from mcp_hooks.config.folders import path_in
from mcp_hooks.config.models.config_file import Delivery
from mcp_hooks.config.settings import Problem
from mcp_hooks.config.stamps import Stamps, stamps_of
from mcp_hooks.config.variables import Variables
from mcp_hooks.net.guard import parse_url
from mcp_hooks.net.network import Network


def read_network(
    delivery: Delivery, folder: Path, variables: Variables, problems: list[Problem]
) -> tuple[Network, Stamps]:
    """Also returns the stamps of the files that were read, so that a renewed certificate is followed."""
    authorities: list[str] = []
    stamps: Stamps = {}
    if delivery.ca_file:
        ca_file = path_in(folder, delivery.ca_file)
        stamps |= stamps_of([ca_file])
        authorities.append(_read_authorities("delivery.ca_file", ca_file))
    cert_file = _path_from("SSL_CERT_FILE", folder, variables)
    if cert_file and not _is_the_systems(cert_file):
        stamps |= stamps_of([cert_file])
        try:
            authorities.append(_read_authorities("SSL_CERT_FILE", cert_file))
        except ConfigError as error:
            # The variable may have been set for another program, so it does not stop the start.
            problems.append(Problem(f"{error} It is ignored.", drops=False))
    cert_folder = _path_from("SSL_CERT_DIR", folder, variables)
    proxy = parse_url(delivery.proxy) if delivery.proxy else None
    return Network(proxy, tuple(authorities), str(cert_folder) if cert_folder else None), stamps


def _path_from(name: str, folder: Path, variables: Variables) -> Path | None:
    """A path in `.env` is relative to the config, and one in the environment to the working folder."""
    value = variables.get(name)
    if not value:
        return None
    return path_in(folder if name in variables.only_in_dotenv else Path.cwd(), value)


def _is_the_systems(path: Path) -> bool:
    """The system's bundle is trusted anyway, and parsing it here would slow every start."""
    bundle = Path(ssl.get_default_verify_paths().openssl_cafile)
    return bundle.is_file() and os.path.realpath(path) == os.path.realpath(bundle)


def _read_authorities(setting: str, path: Path) -> str:
    try:
        if not path.is_file():
            raise ConfigError(f"{setting}: there is no file {path}.")
        # Bundles have comments in any language, and OpenSSL takes only ASCII.
        pem = path.read_text(encoding="ascii", errors="ignore")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise ConfigError(f"{setting}: {path} must hold PEM certificates (-----BEGIN CERTIFICATE-----).") from None
    except OSError as error:
        raise ConfigError(f"{setting}: {path} cannot be read ({error.strerror}).") from None
    return pem
