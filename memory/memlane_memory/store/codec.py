"""The one seam between remembered text and SQL."""


class Codec:
    """Turns one scope's text, clues and vectors into the bytes of a `Sealed` column, and back."""

    def seal(self, data: bytes) -> bytes:
        return data

    def open(self, data: bytes) -> bytes:
        return data

    def seal_text(self, text: str) -> bytes:
        return self.seal(text.encode(errors="replace"))

    def open_text(self, data: bytes | None) -> str:
        return self.open(data).decode() if data else ""
