"""Where readings come from. A source raises OSError with the cause when it has no whole reading."""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from llmload.hooks import Seconds, Settings, Target, expand, fetch, metrics_urls

from .names import GAUGES, WANTED
from .snapshot import Point, Snapshot, parse, reduce

_SETTLE_STEP_S = 0.02
_SETTLE_LIMIT_S = 0.5
_GRACE_S = 0.1


class PrometheusSettings(Settings, frozen=True, kw_only=True):
    url: str
    selector: str = ""
    interval: Seconds = 15.0
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not self.url.startswith(("http://", "https://", "${")):
            raise ValueError("url must start with http:// or https://, as in http://prometheus:9090")
        if not 0 < self.interval <= 60:
            raise ValueError("interval is Prometheus's scrape interval, and must be above 0 and at most 1m")


class ServerMetricsSettings(Settings, frozen=True):
    prometheus: PrometheusSettings | None = None
    timeout: Seconds = 2.0

    def __post_init__(self) -> None:
        if self.timeout <= 0:
            raise ValueError("timeout must be above 0; write 2s")


class Source:
    """Reads in threads, so that replicas are read at one moment and one that hangs can be left behind."""

    def __init__(self, addresses: list[str], timeout_s: float) -> None:
        self._addresses = addresses
        self._timeout_s = timeout_s
        self._pool = ThreadPoolExecutor(len(addresses))
        self._last: dict[str, Future[list[Point]]] = {}

    def read(self) -> Snapshot:
        raise NotImplementedError

    def read_settled(self) -> Snapshot:
        """A reading that includes all of the requests that have just ended."""
        raise NotImplementedError

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def _ask(self, address: str) -> list[Point]:
        raise NotImplementedError

    def _points(self) -> list[Point]:
        for address, future in self._last.items():
            if not future.done():
                raise OSError(f"{address}: no answer within {self._timeout_s:g} s")
        healthy = not any(future.exception() for future in self._last.values())
        earlier, self._last = self._last, {one: self._pool.submit(self._ask, one) for one in self._addresses}
        wait(self._last.values(), self._timeout_s if healthy else _GRACE_S)
        points = []
        for address, future in self._last.items():
            if not future.done():
                cause = None if healthy else earlier[address].exception()
                raise OSError(f"{address}: {cause or f'no answer within {self._timeout_s:g} s'}")
            if error := future.exception():
                raise OSError(f"{address}: {error}")
            points += future.result()
        return points


class Direct(Source):
    def __init__(self, target: Target, timeout_s: float) -> None:
        super().__init__(list(dict.fromkeys(metrics_urls(target))), timeout_s)
        self._target = target

    def read(self) -> Snapshot:
        at_s = time.monotonic()
        return reduce(self._points(), at_s)

    def read_settled(self) -> Snapshot:
        deadline = time.monotonic() + _SETTLE_LIMIT_S
        before = self.read()
        while True:
            time.sleep(_SETTLE_STEP_S)
            now = self.read()
            gauges = now.gauges()
            still = now.counters == before.counters and not gauges.get("running") and not gauges.get("waiting")
            if still or not now.continues(before) or time.monotonic() > deadline:
                return now
            before = now

    def _ask(self, address: str) -> list[Point]:
        response = fetch(self._target, address, timeout_s=self._timeout_s)
        if response.status != 200:
            raise OSError(f"HTTP {response.status}")
        points = parse(address, response.body.decode(errors="replace"))
        if not any(point.metric == name.metric for point in points for name in GAUGES["running"]):
            raise OSError("none of vLLM's or llama.cpp's metrics")
        return points


class Prometheus(Source):
    """Sees a server only as of Prometheus's last scrape of it, which is a reading's `at_s`."""

    def __init__(self, settings: PrometheusSettings, target: Target, timeout_s: float) -> None:
        from prometheus_api_client import PrometheusConnect
        from requests import Session

        super().__init__([expand(settings.url).rstrip("/")], timeout_s)
        self._interval_s = settings.interval
        self._selector = expand(settings.selector).strip().removeprefix("{").removesuffix("}")
        session = Session()
        ca = str(Path(expand(target.tls.ca)).expanduser()) if target.tls.ca else None
        session.verify = target.tls.verify and (ca or True)
        headers = {name: expand(value) for name, value in settings.headers.items()}
        self._client = PrometheusConnect(self._addresses[0], headers, retry=0, session=session, timeout=timeout_s)

    def read(self) -> Snapshot:
        return self._read()[0]

    def read_settled(self) -> Snapshot:
        asked = time.monotonic()
        while True:
            waited_s = time.monotonic() - asked
            snapshot, age_s = self._read()
            if age_s < waited_s - _SETTLE_STEP_S:
                return snapshot
            if waited_s > 2 * self._interval_s + self._timeout_s:
                raise OSError(f"Prometheus made no scrape in {waited_s:.0f} s; set prometheus.interval to its own")
            time.sleep(min(0.25, self._interval_s / 4))

    def _read(self) -> tuple[Snapshot, float]:
        points = self._points()
        clock = {point.metric: point.value for point in points if not point.origin}
        return reduce((point for point in points if point.origin), clock["scraped"]), clock["now"] - clock["scraped"]

    def _ask(self, address: str) -> list[Point]:
        running = " or ".join(f"timestamp({name.metric}{{{self._selector}}})" for name in GAUGES["running"])
        oldest = self._client.custom_query(f"min({running})")
        if not oldest:
            raise OSError(f"no vLLM or llama.cpp server that is up matches {{{self._selector}}}")
        # Both times are Prometheus's own, so its clock may differ from ours.
        now, scraped = oldest[0]["value"]
        rows = self._client.custom_query(f'{{__name__=~"{"|".join(sorted(WANTED))}",{self._selector}}}', {"time": now})
        series = [(row["metric"], float(row["value"][1])) for row in rows]
        # Every process that Prometheus watches has a start time; only the model servers' matter.
        servers = {labels.get("instance") for labels, _ in series if ":" in labels["__name__"]}
        return [Point("", "now", {}, float(now)), Point("", "scraped", {}, float(scraped))] + [
            Point(labels.get("instance", address), labels["__name__"], labels, value)
            for labels, value in series
            if labels.get("instance") in servers
        ]
