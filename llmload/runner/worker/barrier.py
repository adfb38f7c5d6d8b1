"""Where a worker's users wait between stages."""

from gevent.event import AsyncResult

from llmload.runner.load.stage import ActiveStage


class StageBarrier:
    """Closed, then preparing, then open. A user waits for `preparing`, gets a request ready, and waits for `opened`."""

    def __init__(self) -> None:
        self.preparing = AsyncResult()
        self.opened = AsyncResult()  # gives the ActiveStage

    def prepare(self) -> None:
        self.preparing.set()

    def open(self, active: ActiveStage) -> None:
        """In unison, each user passes once."""
        self.opened.set(active)
        if active.stage.unison:
            self.close()

    def close(self) -> None:
        if self.opened.ready():
            self.preparing, self.opened = AsyncResult(), AsyncResult()
