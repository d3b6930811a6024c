"""AdamW with a schedule, and learning rates by parameter path."""

import jax
import jax.numpy as jnp
import optax
import regex

from jaxdial.backbones.hub import Params
from jaxdial.engine import config
from jaxdial.engine.mesh import path_name
from jaxdial.errors import InputError


def make_schedule(settings: config.Optimizer, steps: int) -> optax.Schedule:
    """The share of the full learning rate after so many updates. No update has a share of 0."""
    warmup = int(settings.warmup * steps)
    after = {
        "linear": optax.linear_schedule(1.0, 0.0, steps - warmup),
        "cosine": optax.cosine_decay_schedule(1.0, steps - warmup),
        "constant": optax.constant_schedule(1.0),
    }[settings.schedule]
    return optax.join_schedules([optax.linear_schedule(1 / (warmup + 1), 1.0, warmup), after], [warmup])


def peak_rates(settings: config.Optimizer, params: Params) -> Params:
    """Each parameter's learning rate."""
    names = jax.tree.map_with_path(lambda path, _: path_name(path), params)
    for pattern in settings.rates:
        if not any(regex.search(pattern, name) for name in jax.tree.leaves(names)):
            raise InputError(f"optimizer.rates: {pattern!r} matches no parameter under {', '.join(params)}")

    def rate(name: str) -> float:
        matches = (rate for pattern, rate in settings.rates.items() if regex.search(pattern, name))
        return next(matches, settings.learning_rate)

    return jax.tree.map(rate, names)


def make_optimizer(settings: config.Optimizer, steps: int, params: Params) -> optax.GradientTransformation:
    rates = peak_rates(settings, params)
    return optax.chain(
        # One factor for all gradients costs fewer passes over them than `optax.clip_by_global_norm`.
        optax.stateless(
            lambda x, _: optax.tree.scale(jnp.minimum(1, settings.clip_norm / optax.tree.norm(x)), x)
        ),
        optax.scale_by_adam(),
        optax.add_decayed_weights(settings.weight_decay, jax.tree.map(lambda x: x.ndim > 1, params)),
        optax.scale_by_schedule(make_schedule(settings, steps)),
        optax.stateless(lambda updates, _: jax.tree.map(lambda x, rate: -rate * x, updates, rates)),
    )
