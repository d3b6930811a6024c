"""The GPU and TPU attention kernels."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

type Heads = Float[Array, "rows length heads head_width"]

_SPLASH_BLOCK = 128


def is_ampere_or_later(device: jax.Device) -> bool:
    """Whether this is an NVIDIA GPU with bfloat16 and flash attention. Colab's T4 (7.5) has neither."""
    capability = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return device.platform == "gpu" and capability.isdigit() and int(capability) >= 8


def cudnn_supports(dtype: DTypeLike, length: int, head_width: int) -> bool:
    return (
        is_ampere_or_later(jax.local_devices()[0])
        and jnp.dtype(dtype) == jnp.bfloat16
        and head_width <= 128
        and head_width % 8 == 0
        and length % 2 == 0
    )


def cudnn(query: Heads, key: Heads, value: Heads, mask: Bool[Array, "rows queries keys"]) -> Heads:
    def attend(query: Array, key: Array, value: Array, mask: Array) -> Array:
        rows, _, heads, _ = query.shape
        # Under vmap, cuDNN's wrapper reshapes the mask as if it had every head.
        mask = jnp.broadcast_to(mask[:, None], (rows, heads, *mask.shape[1:]))
        return jax.nn.dot_product_attention(query, key, value, mask=mask, implementation="cudnn")

    return _on_each_shard(attend, query, key, value, mask)


def splash(query: Heads, key: Heads, value: Heads, segments: Int[Array, "rows length"]) -> Heads:
    """Takes queries that are already scaled. Off a TPU it runs in Pallas's slow interpreter, for checking."""
    from jax.experimental.pallas.ops.tpu import splash_attention

    def attend_row(query: Array, key: Array, value: Array, segments: Array) -> Array:
        length, heads, _ = query.shape
        extra = -length % _SPLASH_BLOCK
        full = splash_attention.FullMask((length + extra, length + extra))
        kernel = splash_attention.make_splash_mha_single_device(
            splash_attention.MultiHeadMask([full] * heads), interpret=jax.default_backend() != "tpu"
        )
        padded = (jnp.pad(x.swapaxes(0, 1), ((0, 0), (0, extra), (0, 0))) for x in (query, key, value))
        segments = jnp.pad(segments.astype(jnp.int32), (0, extra), constant_values=-1)
        return kernel(*padded, splash_attention.SegmentIds(segments, segments))[:, :length].swapaxes(0, 1)

    return _on_each_shard(jax.vmap(attend_row), query, key, value, segments)


def _on_each_shard(attend: Callable[..., Array], query: Heads, *others: Array) -> Heads:
    """The compiler cannot split a kernel, so each device runs it on its own heads, or else on all."""
    shards = jax.sharding.get_abstract_mesh().shape.get("model")
    if shards:
        by_head = P() if query.shape[2] % shards else P(None, None, "model")
        attend = jax.shard_map(attend, in_specs=(by_head,) * 3 + (P(),), out_specs=by_head, check_vma=False)
    return attend(query, *others)
