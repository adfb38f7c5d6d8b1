"""People who chat: locust -f locustfiles/chat.py --host http://localhost:8000 -u 20 -r 2 -t 5m"""

import random

from locust import between, task

from llmload import LLMUser


class ChatUser(LLMUser):
    wait_time = between(2, 8)

    @task
    def chat(self) -> None:
        chat = self.conversation()
        chat.system(chat.text(200, shared="system prompt"))
        for turn in range(random.randint(2, 6)):
            if turn:
                self.wait()  # type: ignore[no-untyped-call]
            if not chat.say(chat.text(random.randint(20, 100)), max_output_tokens=256).ok:
                return
