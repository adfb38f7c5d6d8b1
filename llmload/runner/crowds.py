"""Where copies of locustfiles/sessions.py from release 1 find their user."""

from llmload.runner.locust.user import ScenarioUser

__all__ = ["ScenarioUser"]
