"""Which route a call takes, and in what precision. Every public function decides that here.

NumPy in, float64 NumPy out; JAX in, JAX's dtypes and JAX out.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import find_top_trace

from jaxglm.backend import placement
from jaxglm.backend.arrays import native
from jaxglm.backend.forks import note_jax_started, refuse_if_forked
from jaxglm.backend.platforms import accelerator_memory, cpu_device, device_of, on_platform, platform_of
from jaxglm.backend.programs import Program
from jaxglm.backend.threads import host_scope

#: Host data go to an accelerator from this many multiplications in one Hessian, rows × parameters². The host then needs
#: about as long as the compiler does.
ACCELERATOR_WORK = 2e11
#: They must also take no more than this share of its memory.
ACCELERATOR_SHARE = 0.25
#: The host takes the models of a batch one at a time. Compiling is quicker for more than so many, to use or to fit.
MAX_HOST_MODELS, MAX_HOST_FITS = 256, 512

with jax.ensure_compile_time_eval():
    _EAGER = find_top_trace(())


def _under_jit() -> bool:
    """There even an operation on constants is traced. The first test only spares an eager call the second."""
    return find_top_trace(()) is not _EAGER and isinstance(jax.device_put(False), jax.core.Tracer)


class Mode(NamedTuple):
    """Where and in what precision one call computes."""

    numpy: bool
    """No argument is a JAX array, so results go back as NumPy arrays."""
    traced: bool
    """The call is under a transformation, so no value can raise."""
    compiled: bool
    """The call runs as one jitted program. If not, it runs on the host."""
    dtype: Any
    """That of the arithmetic and the results."""
    device: Any = None
    """That for which it is compiled."""

    @classmethod
    def of(cls, arguments: Any, leading: Any = ()) -> "Mode":
        """The mode for a pytree of arguments. In JAX it is float32 if all the `leading` arrays and designs are."""
        leaves = [leaf for leaf in jax.tree.leaves(arguments) if not isinstance(leaf, np.ndarray)]
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves) or _under_jit()
        numpy = not traced and not any(isinstance(leaf, jax.Array) for leaf in leaves)
        floats = [native(leaf.dtype) for leaf in jax.tree.leaves(leading, is_leaf=lambda x: hasattr(x, "dtype"))]
        single = bool(floats) and all(dtype == np.float32 for dtype in floats)
        dtype = float if numpy else np.float32 if single else jnp.result_type(float)
        mode = cls(numpy, traced, False, np.dtype(dtype))
        return mode if numpy else mode.compiled_for((leading, leaves))

    def compiled_for(self, arrays: Any = ()) -> "Mode":
        """The same call as a program for the device on which these arrays lie."""
        device = device_of(arrays)
        if self.dtype == np.float64 and not platform_of(device).float64:
            device = cpu_device() if self.numpy else None
        if device is None:
            raise ValueError(
                "This call is in float64, which JAX's device lacks. Pass X as a float32 JAX array. For float64, pass "
                "NumPy arrays or use jax.default_device, with the CPU among JAX_PLATFORMS."
            )
        return self._replace(compiled=True, device=device)

    @classmethod
    def after(cls, bind: Callable[["Mode"], Any], arguments: Any, leading: Any = ()) -> tuple[Any, "Mode"]:
        """`bind(mode)`, which makes users' functions ready, and the mode. Only it can show that they hold a tracer."""
        first = cls.of(arguments, leading)
        mode = cls.of((bound := bind(first), arguments), leading)
        return bound if mode == first else bind(mode), mode

    def for_fit(self, work: float, elements: int) -> "Mode":
        """The mode of a fit with so many multiplications in a Hessian, and so many numbers in its design."""
        if self.compiled or work < ACCELERATOR_WORK:
            return self
        fits = elements * self.dtype.itemsize <= ACCELERATOR_SHARE * accelerator_memory()
        return self.compiled_for() if fits else self

    def for_batch(self, models: int, most: int = MAX_HOST_MODELS) -> "Mode":
        """The mode of the same work on so many models, of which the host takes at most `most`."""
        return self if self.compiled or 0 < models <= most else self.compiled_for()

    def cast(self, tree: Any) -> Any:
        """Every array of a pytree in the mode's dtype."""
        return jax.tree.map(self._cast, tree)

    def cast_floats(self, tree: Any) -> Any:
        """`cast`, but integers, masks and random keys stay as they are."""

        def cast(leaf: Any) -> Any:
            dtype = leaf.dtype if hasattr(leaf, "dtype") else np.result_type(leaf)
            leaf = self._cast(leaf) if dtype != self.dtype and jnp.issubdtype(dtype, jnp.floating) else leaf
            # JAX 0.10 remembers the dtype that it last gave a NumPy object, whatever `jax_enable_x64` says now.
            return leaf.astype(native(leaf.dtype), copy=False).view() if isinstance(leaf, np.ndarray) else leaf

        return jax.tree.map(cast, tree)

    def _cast(self, leaf: Any) -> Any:
        return leaf.astype(self.dtype) if isinstance(leaf, jax.Array) else np.asarray(leaf, self.dtype)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The context in which to call JAX. It leaves JAX's global settings alone."""
        (refuse_if_forked if self.compiled else note_jax_started)()
        with jax.enable_x64(self.numpy or jax.enable_x64.value), ExitStack() as stack:
            if self.compiled:
                stack.enter_context(on_platform(platform_of(self.device)))
            if self.compiled and not self.traced and not isinstance(self.device, str):
                stack.enter_context(jax.default_device(self.device))
            yield

    def run(self, program: Program, /, *args: Any, like: Any = None, **static: Any) -> Any:
        """Run a program on this route. Its arguments must have been cast. `like` is as for `placement.call`."""
        with self.scope():
            if self.compiled:
                output = placement.call(lambda *args: program(*args, **static), self.cast_floats(args), like)
            else:
                with host_scope():
                    output = program.function(*args, **static)
        return jax.tree.map(self._to_numpy, output) if self.numpy else output

    def inspect(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call a function on this route without jitting it, so that it can look at values."""
        with self.scope(), host_scope():
            return function(*(jax.device_put(self.cast_floats(args)) if self.compiled else args))

    def _to_numpy(self, leaf: Any) -> np.ndarray:
        """A copy, so that no result shares memory with an argument."""
        array = np.array(leaf)
        return array.astype(self.dtype, copy=False) if array.dtype.kind == "f" else array
