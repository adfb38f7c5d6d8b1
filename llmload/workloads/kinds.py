"""The workloads that need no plugin."""

from llmload.model.workload import Workload
from llmload.workloads.chat import Chat
from llmload.workloads.coding import Coding
from llmload.workloads.fixed import Fixed
from llmload.workloads.followup import Followup
from llmload.workloads.rag import Rag
from llmload.workloads.replay import Replay

BUILT_IN: dict[str, type[Workload]] = {each.kind: each for each in (Fixed, Followup, Chat, Rag, Coding, Replay)}
