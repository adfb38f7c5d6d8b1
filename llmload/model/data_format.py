from dataclasses import dataclass


@dataclass(frozen=True)
class DataFormat:
    name: str
