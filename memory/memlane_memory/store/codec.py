"""The one seam between remembered text and SQL, where encryption happens."""

import os
from collections.abc import Sequence
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from memlane_memory.errors import BadData, InvalidInput, StoreError
from memlane_memory.priority import pause_if_due

_NONCE = 12
_ID = 8
_SHORTEST_KEY = 32


class Codec:
    """Turns one scope's text, clues and vectors into the bytes of a `Sealed` column, and back."""

    def __init__(self, key: bytes | None = None, owner: bytes = b"") -> None:
        self._cipher, self._owner = AESGCM(key) if key else None, owner

    def seal(self, data: bytes) -> bytes:
        if self._cipher is None:
            return data
        nonce = os.urandom(_NONCE)
        return nonce + self._cipher.encrypt(nonce, data, self._owner)

    def open(self, data: bytes) -> bytes:
        # Every stored text passes through here, so a long read need not pause by itself.
        pause_if_due()
        if self._cipher is None:
            return data
        try:
            return self._cipher.decrypt(data[:_NONCE], data[_NONCE:], self._owner)
        except (InvalidTag, ValueError):
            raise BadData("An encrypted row is damaged, or belongs to another user.") from None

    def seal_text(self, text: str) -> bytes:
        return self.seal(text.encode(errors="replace"))

    def open_text(self, data: bytes | None) -> str:
        return self.open(data).decode() if data else ""


class Keyring:
    """Master keys, the current one first. Each scope's data key is stored wrapped by one of them, behind its id."""

    def __init__(self, masters: Sequence[str] = ()) -> None:
        derived = [_derived(master) for master in masters]
        self._masters = {each[:_ID]: each[_ID:] for each in derived}
        self.current = derived[0][:_ID] if derived else None
        self.codec = lru_cache(10_000)(self._codec)

    def knows(self, master_id: bytes) -> bool:
        return master_id in self._masters

    def new_key(self, owner: bytes) -> bytes | None:
        return self._wrapped(os.urandom(32), owner) if self.current else None

    def rewrapped(self, wrapped: bytes, owner: bytes) -> bytes:
        return self._wrapped(self._unwrapped(wrapped, owner), owner)

    def _codec(self, wrapped: bytes | None, owner: bytes) -> Codec:
        return Codec(self._unwrapped(wrapped, owner), owner) if wrapped else Codec()

    def _wrapped(self, key: bytes, owner: bytes) -> bytes:
        assert self.current
        return self.current + Codec(self._masters[self.current], owner).seal(key)

    def _unwrapped(self, wrapped: bytes, owner: bytes) -> bytes:
        if not self.knows(wrapped[:_ID]):
            raise StoreError("This memory is encrypted with a master key that was not given.")
        return Codec(self._masters[wrapped[:_ID]], owner).open(wrapped[_ID:])


def _derived(master: str) -> bytes:
    if len(master) < _SHORTEST_KEY:
        raise InvalidInput(f"A master key needs {_SHORTEST_KEY} characters or more; `openssl rand -hex 32` makes one.")
    return HKDF(hashes.SHA256(), _ID + 32, None, b"memlane master key").derive(master.encode())
