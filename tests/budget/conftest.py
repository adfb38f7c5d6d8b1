import argparse
import json

import pytest

from llmload.budget import command


@pytest.fixture
def config_file(tmp_path):
    def write(config, folder="model"):
        path = tmp_path / folder / "config.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(config))
        return str(path)

    return write


@pytest.fixture
def budget_text(config_file, capsys):
    """Runs the command on a config (or a path or hub name) and returns what it printed."""

    def run(model, flags="--gpu H100"):
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        name = model if isinstance(model, str) else config_file(model)
        assert command.main(parser.parse_args([name, *flags.split()])) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def budget(budget_text):
    return lambda model, flags="--gpu H100": json.loads(budget_text(model, f"{flags} --json"))
