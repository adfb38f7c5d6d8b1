from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    name: str
