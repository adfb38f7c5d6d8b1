"""Load models decide who sends when. They are told the time, and have no clock or socket of their own."""

from llmload.model.settings import Scenario
from llmload.runner.load.closed_loop import ClosedLoop
from llmload.runner.load.open_loop import OpenLoop
from llmload.runner.load.rounds import Rounds


def load_model(scenario: Scenario, repeat: int) -> ClosedLoop | OpenLoop:
    if scenario.workload and not scenario.load.users:
        return OpenLoop(scenario, repeat)
    if any(workload.round_count() for workload in scenario.workload):
        return Rounds(scenario, repeat)
    return ClosedLoop(scenario, repeat)
