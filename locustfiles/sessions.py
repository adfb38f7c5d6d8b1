"""Runs any llmload scenario: locust -f locustfiles/sessions.py [--scenario NAME|FILE] [--set KEY=VALUE]..."""

from llmload.runner.locust.lifecycle import ScenarioShape
from llmload.runner.locust.user import ScenarioUser

__all__ = ["ScenarioShape", "ScenarioUser"]
