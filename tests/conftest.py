import os
import textwrap

import pytest
from hypothesis import HealthCheck, settings
from installed import registry
from product import Product

settings.register_profile("ci", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("deep", settings.get_profile("ci"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "ci"))


@pytest.fixture
def product(tmp_path):
    product = Product(tmp_path)
    yield product
    product.close()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Loads plugins from their sources."""

    def install(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text("from llmload.hooks import *\n" + textwrap.dedent(source))
        monkeypatch.setenv("LLMLOAD_PLUGINS", os.pathsep.join(str(tmp_path / f"{name}.py") for name in sources))
        registry.cache_clear()
        return registry()

    yield install
    registry.cache_clear()
