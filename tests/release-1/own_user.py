"""A user of your own, beside an ordinary HttpUser: locust -f examples/own_user.py --host http://localhost:8000"""

from locust import HttpUser, constant, task

from llmload import LLMUser


class Translator(LLMUser):
    weight = 3

    @task
    def translate(self) -> None:
        chat = self.conversation()
        chat.system("Translate what you are given into French.")
        if chat.say("The cache is full.", max_output_tokens=32).ok:
            chat.say("Now make it more formal.", max_output_tokens=32, tags={"request": "rewrite"})


class HealthCheck(HttpUser):
    wait_time = constant(1)

    @task
    def health(self) -> None:
        self.client.get("/health")
