"""Questions about retrieved documents: locust -f locustfiles/rag.py --host http://localhost:8000 -u 20 -r 2 -t 5m"""

import random

from locust import between, task

from llmload import LLMUser

DOCUMENTS = [f"document {rank}" for rank in range(1, 201)]
POPULARITY = [1 / rank for rank in range(1, 201)]


class RagUser(LLMUser):
    wait_time = between(2, 8)

    @task
    def ask(self) -> None:
        chat = self.conversation()
        chat.system(chat.text(200, shared="instructions"))
        found = [chat.text(400, shared=name) for name in random.choices(DOCUMENTS, POPULARITY, k=4)]
        chat.say("\n\n".join([*found, chat.text(30)]), max_output_tokens=256)
