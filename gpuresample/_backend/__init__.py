"""The only layer that knows which device is in use."""

from .base import PRODUCT_COST, Array, Backend, Rows, is_out_of_memory
from .devices import (
    available_devices,
    choose_backend,
    choose_callback_backend,
    finishes_on_cpu,
    home_of,
    host,
    is_on_gpu,
    is_usable,
    move,
    on_host,
    plain_option,
    set_device,
    use_device,
    worker_device,
)
from .kernel import ceil_div
from .tensors import from_tensors, library_of, takes_tensors, to_tensors

__all__ = [
    "PRODUCT_COST",
    "Array",
    "Backend",
    "Rows",
    "available_devices",
    "ceil_div",
    "choose_backend",
    "choose_callback_backend",
    "finishes_on_cpu",
    "from_tensors",
    "home_of",
    "host",
    "is_on_gpu",
    "is_out_of_memory",
    "is_usable",
    "library_of",
    "move",
    "on_host",
    "plain_option",
    "set_device",
    "takes_tensors",
    "to_tensors",
    "use_device",
    "worker_device",
]
