"""Files that people write by hand, as their editors save them."""

import json


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or Windows' old code page, with plain spaces for those that a web page leaves."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text.replace("\xa0", " ").rstrip("\x1a")  # old Windows tools end a file so
