"""Tune one lasso strength for each column, by gradient descent on a validation loss. The data are simulated."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxglm

rng = np.random.default_rng(0)
X = rng.standard_normal((3000, 30))
y = rng.poisson(np.exp(X[:, :3] @ [0.6, -0.5, 0.4]))
train, validation, test = slice(150), slice(150, 1000), slice(1000, None)
family = jaxglm.Poisson()


def held_out_loss(log_strengths, rows):
    result = jaxglm.fit(X[train], y[train], family, penalty=jaxglm.Lasso(factors=jnp.exp(log_strengths)))
    return jaxglm.loss(result.params, X[rows], y[rows], family)


optimizer = optax.adam(0.1)


@jax.jit
def step(log_strengths, memory):
    # The gradient passes through the fit's optimum, on the columns that are nonzero.
    changes, memory = optimizer.update(jax.grad(held_out_loss)(log_strengths, validation), memory)
    return log_strengths + changes, memory, held_out_loss(log_strengths, test)


log_strengths = jnp.full(30, np.log(0.03), "float32")
memory = optimizer.init(log_strengths)
for i in range(61):
    log_strengths, memory, loss = step(log_strengths, memory)
    if i % 20 == 0:
        print(f"step {i:2}: test loss {loss:.4f}")

result = jaxglm.fit(X[train], y[train], family, penalty=jaxglm.Lasso(factors=np.exp(log_strengths)))
print("Columns 0, 1 and 2 matter. The tuned model keeps", np.flatnonzero(result.coef))
