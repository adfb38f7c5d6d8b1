import pytest
from installed import load_plan

from llmload.errors import UsageError


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Loads text or bytes as the file s.yaml, by default for the simulator."""
    monkeypatch.chdir(tmp_path)

    def load(content, *overrides, **flags):
        (tmp_path / "s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_plan("s.yaml", overrides, **{"host": "sim", **flags})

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
