import pytest

from llmload.errors import UsageError
from llmload.scenario import loader


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Loads text or bytes as the file s.yaml, by default for the simulator."""
    monkeypatch.chdir(tmp_path)

    def load(content, *overrides, **flags):
        (tmp_path / "s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return loader.load("s.yaml", overrides, **{"host": "sim", **flags})

    return load


@pytest.fixture
def one(plan):
    def load(*args, **flags):
        (cell,) = plan(*args, **flags).cells
        return cell.scenario

    return load


@pytest.fixture
def errors(plan):
    def load(*args, **flags):
        with pytest.raises(UsageError) as raised:
            plan(*args, **flags)
        return str(raised.value)

    return load
