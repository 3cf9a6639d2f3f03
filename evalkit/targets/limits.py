"""What a target may hand over to be stored."""

from __future__ import annotations

from typing import Any

from evalkit.redaction import MASK, SECRET_NAME, remember

MAX_OUTPUT_BYTES = 16 << 20
TOO_LARGE = f"more than {MAX_OUTPUT_BYTES >> 20} MB, the limit for one answer. Send the answer alone."
_ALSO_SECRET = {"auth", "authorization", "sig", "signature", "accesstoken"}


def without_secrets(value: Any, name: str = "") -> Any:
    """A copy of a target's settings with their credentials masked, here and from now on."""
    if isinstance(value, dict):
        return {key: without_secrets(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(item, name) for item in value]
    if isinstance(value, str) and "{{" not in value and (SECRET_NAME.search(name) or name.lower() in _ALSO_SECRET):
        remember(value)
        return MASK
    return value
