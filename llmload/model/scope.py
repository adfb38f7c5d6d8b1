"""Which part of a cell a figure is about."""

from typing import Literal, cast

Kind = Literal["cell", "build", "round", "window", "worst_window", "workload", "model", "replica"]
TRAFFIC_SHARES = ("workload", "model", "replica")  # each is also a column of the records


class Scope(str):
    """It is also the text that starts a metric's path: "" for the whole cell, build, round.2 or workload.rag."""

    @property
    def kind(self) -> Kind:
        return cast(Kind, self.partition(".")[0] or "cell")

    @property
    def name(self) -> str:
        """The 2 of round.2, or the rag of workload.rag."""
        return self.partition(".")[2]

    @property
    def is_traffic_share(self) -> bool:
        """It holds only some of the requests of its time, so the server's and the workers' figures are not its own."""
        return self.kind in TRAFFIC_SHARES

    def path(self, metric: str) -> str:
        return f"{self}.{metric}" if self else metric


CELL = Scope()
