from dataclasses import dataclass


@dataclass(frozen=True)
class ServerMetrics:
    name: str
