"""What a mesh with explicit axes, as `jax.make_mesh` gives, needs of a function. Elsewhere each of
these changes nothing."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import jax
from jax import Array
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

Function = TypeVar("Function", bound=Callable[..., Any])


def replicated(tree: Any) -> Any:
    """Each array whole on every device. JAX won't sort, index or loop along an explicit axis."""
    mesh = _explicit_mesh(tree)
    return (
        tree if mesh is None else jax.sharding.reshard(tree, NamedSharding(mesh, PartitionSpec()))
    )


def with_automatic_axes(function: Function) -> Function:
    """Leaves the sharding within a function of arrays to the compiler, and replicates its results.

    The function may close over no array, since that would keep its explicit axes.
    """

    @wraps(function)
    def wrapped(*arrays: Any) -> Any:
        if (mesh := _explicit_mesh(arrays)) is None:
            return function(*arrays)
        whole = NamedSharding(mesh, PartitionSpec())
        automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=whole)
        # Without the barrier, `scan` hoists part of it out of a loop, away from those axes.
        return automatic(*jax.lax.optimization_barrier(arrays))

    return cast(Function, wrapped)


def recomputed(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that a loop differentiates twice. No loop can hold what a gradient would keep
    from within `with_automatic_axes`, so it keeps the arguments alone."""
    return function if _explicit_mesh(()) is None else jax.checkpoint(function, prevent_cse=False)


def on_any_mesh(function: Function) -> Function:
    """Enters the mesh of the arguments, for a caller who hasn't called `jax.set_mesh`."""

    @wraps(function)
    def wrapped(*arguments: Any, **named: Any) -> Any:
        leaves, structure = jax.tree.flatten((arguments, named))
        if (mesh := _explicit_mesh(leaves)) in (None, jax.sharding.get_abstract_mesh()):
            return function(*arguments, **named)

        @jax.jit(inline=True)
        def in_mesh(arrays: dict[int, Array]) -> Any:
            given = [arrays.get(place, leaf) for place, leaf in enumerate(leaves)]
            arguments, named = jax.tree.unflatten(structure, given)
            with jax.sharding.use_abstract_mesh(mesh):
                # A program takes its devices from the arguments that it uses. `init` may use none.
                return jax.lax.optimization_barrier((function(*arguments, **named), arrays))[0]

        return in_mesh({place: x for place, x in enumerate(leaves) if isinstance(x, Array)})

    return cast(Function, wrapped)


def _explicit_mesh(tree: Any) -> AbstractMesh | None:
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Array))
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)
