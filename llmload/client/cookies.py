"""One user's cookies, for routers that pin sessions. They all go to one URL, so only a cookie's lifetime matters."""

import re
import time
from email.utils import parsedate


class Cookies:
    def __init__(self) -> None:
        self._pairs: dict[str, str] = {}

    def keep(self, set_cookie: str) -> None:
        pair, _, attributes = set_cookie.partition(";")
        name = pair.partition("=")[0].strip()
        if _expired(attributes):
            self._pairs.pop(name, None)
        else:
            self._pairs[name] = pair.strip()

    def add_to(self, headers: dict[str, str]) -> None:
        if self._pairs:
            headers["cookie"] = "; ".join(filter(None, [headers.get("cookie"), *self._pairs.values()]))


def _expired(attributes: str) -> bool:
    if max_age := re.search(r"(?i)max-age=(-?\d{1,18})", attributes):
        return int(max_age[1]) <= 0
    expires = re.search(r"(?i)expires=([^;]+)", attributes)
    date = parsedate(expires[1]) if expires else None
    return date is not None and date[:6] < time.gmtime()[:6]
