"""A fixed number of users, each of which sends its next request when its last one has ended."""

from collections.abc import Iterator

from llmload.runner.load.model import LoadModel, UserStart
from llmload.scenario import arrivals


class ClosedLoop(LoadModel):
    """It is also the model of a plain locustfile, whose users Locust starts."""

    def users(self) -> Iterator[UserStart]:
        """Those of all workers. User n belongs to worker n modulo the number of workers."""
        return self._starts(arrivals.start_offsets(self.scenario.load))
