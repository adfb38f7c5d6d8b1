"""A fixed number of users, each of which sends its next request when its last one has ended."""

from collections import Counter
from collections.abc import Iterator

from llmload.runner.load.model import LoadModel, UserStart
from llmload.scenario import arrivals, mix


class ClosedLoop(LoadModel):
    """It is also the model of a plain locustfile, whose users Locust starts."""

    def users(self) -> Iterator[UserStart]:
        """Those of all workers. User n belongs to worker n modulo the number of workers."""
        workloads = self.scenario.workload
        chosen = mix.apportion([workload.weight for workload in workloads])
        started: Counter[str] = Counter()
        for user, offset_s in enumerate(arrivals.start_offsets(self.scenario.load)):
            workload = workloads[next(chosen)]
            yield UserStart(user, offset_s, workload, started[workload.label])
            started[workload.label] += 1
