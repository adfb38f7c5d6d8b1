"""What users say."""

from llmload.hooks import Declaration, hookimpl
from llmload.workloads.kinds import BUILT_IN


@hookimpl
def declare() -> Declaration:
    return Declaration(workloads=list(BUILT_IN.values()))
