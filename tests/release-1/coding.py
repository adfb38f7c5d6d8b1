"""Coding agents: locust -f locustfiles/coding.py --host http://localhost:8000 -u 8 -r 1 -t 20m"""

from locust import task

from llmload import LLMUser


class CodingUser(LLMUser):
    @task
    def session(self) -> None:
        # Any setting of the workload goes here, as a scenario would write it. Sizes follow the server's context.
        self.play("coding", tasks={"uniform": [2, 5]}, tool_time="1s", think_time="20s")
