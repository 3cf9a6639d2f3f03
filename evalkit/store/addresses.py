"""Failures of a server that is named by a URL, told without the URL's credentials."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from evalkit.errors import EvalkitError, InputError, StoreError
from evalkit.redaction import MASK, redact_error, remember_environment

# Up to the last @, since people paste passwords that hold / and @.
_USER = re.compile(r"(?<=://)([^:@]*:)?(.*)@")
_IN_QUERY = re.compile(r"(?i)(?:password|key|token|sig)=([^&]+)")


def public(url: str) -> str:
    if re.search(r"\?\w+=.*@", url):  # that @ is in the query
        url = url.partition("?")[0]
    return _USER.sub("", url).partition("?")[0]


@contextmanager
def reaching(url: str, install: str, cure: str) -> Iterator[None]:
    """Drivers raise errors of every class, and some repeat the URL, or the piece of it that they took for a host."""
    try:
        yield
    except EvalkitError:
        raise
    except ImportError as error:
        raise InputError(f"{public(url)} needs more packages: pip install {install} ({error})") from None
    except Exception as error:
        remember_environment()
        said = " ".join(redact_error(str(error) or type(error).__name__).split())
        secrets = [password for _, password in _USER.findall(url)] + _IN_QUERY.findall(url)
        for piece in filter(None, re.split(r"[@/:?#\s]", " ".join([*secrets, *map(unquote, secrets)]))):
            said = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", MASK, said)
        raise StoreError(f"Cannot use {public(url)}: {said.rstrip('.')}. {cure}") from None
