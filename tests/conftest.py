import jax
import pytest
from hypothesis import settings

# Compiling takes nearly all of the tests' time. The benchmarks check the fully optimised programs.
jax.config.update("jax_disable_most_optimizations", True)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
