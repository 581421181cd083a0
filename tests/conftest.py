import jax
import pytest
from hypothesis import HealthCheck, settings
from routes import forced_to_compile

from jaxglm.backend.programs import FITS

# Compiling takes most of the tests' time. The `optimised` fixture and the benchmarks check the real programs.
jax.config.update("jax_disable_most_optimizations", True)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def optimised():
    """XLA as users have it, which decides a program's memory and its rounding."""
    jax.config.update("jax_disable_most_optimizations", False)
    FITS._cache.cache_clear()  # so that no program that was compiled without them is reused
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(params=["host", pytest.param("compiled", marks=pytest.mark.slow)])
def route(request):
    """Runs a test's eager fits on each route."""
    with forced_to_compile(request.param == "compiled"):
        yield request.param
