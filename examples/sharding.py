"""One large fit with its rows spread over the devices, then a batch with its models spread over them.

Without accelerators it runs on four CPU devices.
"""

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxglm

jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.make_mesh((jax.device_count(),), ("data",))


def spread(array):
    """Split the first axis over the devices."""
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec("data")))


rng = np.random.default_rng(0)
X = rng.standard_normal((50_000 * mesh.size, 5))
y = rng.poisson(np.exp(0.3 * X[:, 0]))
print(jaxglm.fit(spread(X), spread(y), jaxglm.Poisson()).summary())

Y = rng.poisson(2, (500 * mesh.size, 100))
batch = jaxglm.fit_many(X[:100], spread(Y), jaxglm.Poisson())
print(f"\n{batch}\nwith its parameters on {len(batch.params.sharding.device_set)} devices")
