"""Where copies of locustfiles/sessions.py from release 1 find their shape."""

from llmload.runner.locust.lifecycle import ScenarioShape

__all__ = ["ScenarioShape"]
