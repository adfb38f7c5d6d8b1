from dataclasses import dataclass


@dataclass(frozen=True)
class Output:
    name: str
