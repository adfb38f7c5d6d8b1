"""Runs any llmload scenario: locust -f locustfiles/sessions.py [--scenario NAME|FILE] [--set KEY=VALUE]..."""

from llmload.runner.crowds import ScenarioUser
from llmload.runner.lifecycle import ScenarioShape

__all__ = ["ScenarioShape", "ScenarioUser"]
