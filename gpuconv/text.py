"""Files that people write by hand, as their editors save them."""

import json
import math


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or Windows' old code page, with plain spaces for those that a web page leaves."""
    from charset_normalizer import from_bytes

    encodings = [json.detect_encoding(data).removesuffix("-sig").replace("-", "_"), "cp1252", "latin_1"]
    matches = from_bytes(data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
    # The first that fits. The library's own best is judged as prose, and takes the UTF-8 of "5°" for "5Â°".
    text = str(next(match for name in encodings for match in matches if name in match.could_be_from_charset))
    return text.replace("\xa0", " ").rstrip("\x1a")  # old Windows tools end a file so
