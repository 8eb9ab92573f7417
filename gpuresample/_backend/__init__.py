"""The only layer that knows which device is in use."""

from .base import Array, Backend, Rows
from .devices import (
    available_devices,
    choose_backend,
    choose_callback_backend,
    home_of,
    host,
    is_on_gpu,
    move,
    on_host,
    set_device,
    use_device,
)

__all__ = [
    "Array",
    "Backend",
    "Rows",
    "available_devices",
    "choose_backend",
    "choose_callback_backend",
    "home_of",
    "host",
    "is_on_gpu",
    "move",
    "on_host",
    "set_device",
    "use_device",
]
