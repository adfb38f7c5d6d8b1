"""`plugins.server_metrics` in a scenario."""

from llmload.hooks import Seconds, Settings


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

    @property
    def scrape_interval_s(self) -> float:
        """How old a reading can be when it is taken."""
        return self.prometheus.interval if self.prometheus else 0
