import os

import pytest
from hypothesis import HealthCheck, settings
from product import Product

settings.register_profile("ci", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("deep", settings.get_profile("ci"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "ci"))


@pytest.fixture
def product(tmp_path):
    product = Product(tmp_path)
    yield product
    product.close()
