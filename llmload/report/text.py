"""Names and errors come from outside. Every renderer passes them through here, and then escapes its own markup."""

import re

# Terminal escapes, what XML forbids, and the marks that reverse the direction of the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """One line, with each control character spelled out as Python would."""
    line = re.sub("[\t\n\r\u2028\u2029]+", " ", text)
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line)
