"""Encrypts what the database must keep secret."""

import base64
import errno
import hashlib
import hmac
import json
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from cryptography.fernet import Fernet, InvalidToken

from mcp_hooks._util.errors import ConfigError, StoreError


class Vault:
    """Seals and hashes values under the secret key. It can be used once `keys.unlock` has given it that key."""

    key_id: str
    """A fingerprint that tells keys apart without revealing them."""

    def use_key(self, key: str) -> None:
        root = hashlib.sha256(key.encode(errors="replace")).digest()
        self._fernet = Fernet(base64.urlsafe_b64encode(hmac.digest(root, b"seal", "sha256")))
        self._digest_key = hmac.digest(root, b"digest", "sha256")
        self.key_id = self.digest("key id")[:16]

    def use_key_file(self, path: Path) -> None:
        """Use the key in this file, making it if it is missing."""
        try:
            if not path.exists():
                # Linked into place, so that processes that start together all read the same whole key.
                with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                    draft.write(secrets.token_urlsafe(32))
                    draft.flush()
                    os.fsync(draft.fileno())
                    os.link(draft.name, path)
            self.use_key(path.read_text("utf-8", errors="replace").strip())
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            raise (StoreError if is_full else ConfigError)(
                f"The key file {path} cannot be used: {error.strerror}. Fix that, or set MCP_HOOKS_SECRET_KEY."
            ) from None

    def seal(self, value: Any) -> str:
        return self._fernet.encrypt(json.dumps(value).encode()).decode()

    def unseal(self, sealed: str) -> Any:
        """Decrypt a value. Returns None if the value was encrypted under another key or was tampered with."""
        try:
            return json.loads(self._fernet.decrypt(sealed.encode(errors="replace")))
        except InvalidToken:
            return None

    def digest(self, *values: Any) -> str:
        """A keyed hash of JSON values, whatever the order of their keys."""
        return hmac.digest(self._digest_key, json.dumps(values, sort_keys=True).encode(), "sha256").hex()
