import itertools

import pytest

from llmload.errors import UsageError
from llmload.runner.master.run_state import Cause, RunState


@pytest.mark.parametrize("causes", list(itertools.permutations([Cause.TOO_MANY_ERRORS, Cause.STOPPED, Cause.FAILED])))
def test_the_gravest_ending_stands_whatever_the_order(causes):
    state = RunState()
    for cause in causes:
        state.end_run(cause, cause.name)
    state.end_run(Cause.FAILED, "a later one")
    assert (state.run_ending.outcome, state.run_ending.reason, state.goes_on) == ("failed", "FAILED", False)


def test_a_cells_ending_does_not_reach_the_next_cell_but_the_runs_does():
    state = RunState()
    state.end_cell(Cause.TOO_MANY_ERRORS)
    state.begin_cell()
    assert (state.cell_ending.outcome, state.cell_ended.is_set(), state.goes_on) == ("finished", False, True)
    state.stop(Cause.STOPPED, 2)
    state.begin_cell()
    assert (state.cell_ending.outcome, state.cell_ended.is_set()) == ("stopped", True)


def test_only_a_second_signal_skips_the_drain_and_the_first_gives_the_exit_code():
    state = RunState()
    state.stop(Cause.STOPPED, 2)
    state.stop(Cause.STOPPED, None)
    assert not state.no_drain.is_set()
    state.stop(Cause.STOPPED, 15)
    assert state.no_drain.is_set()
    assert [state.exit_code(code) for code in (0, 1, 3)] == [130, 130, 3]


def test_a_run_that_could_not_be_stored_is_never_trusted():
    state = RunState()
    state.end_run(Cause.UNWRITABLE, "the disk is full")
    assert state.exit_code(0) == 3


def test_work_that_is_refused_fails_only_its_cell():
    def refuse():
        raise UsageError("no such model")

    state = RunState()
    assert state.unless(state.cell_ended, lambda: 7) == 7
    assert state.unless(state.cell_ended, refuse) is None
    assert (state.cell_ending, state.goes_on) == ((Cause.FAILED, "no such model"), True)
