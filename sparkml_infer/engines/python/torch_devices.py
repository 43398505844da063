"""Putting a model of PyTorch on the device and the threads that its task was given."""

import logging
import sys
from collections.abc import Callable
from typing import TypeVar

from sparkml_infer.engines import nvidia
from sparkml_infer.engines.base import CPU, Device, Placement
from sparkml_infer.errors import DeviceError, first_line

logger = logging.getLogger(__name__)

Moved = TypeVar("Moved")


def on_device(
    move_to: Callable[[str], Moved], device: Device, placement: Placement
) -> tuple[Moved, Device]:
    """Call `move_to` with the name of a device, and return its result and that device."""
    # The driver gives no number of threads, since its setting is the user's.
    if placement.threads and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(placement.threads)
    device = placement.assigned_gpu or device
    if device == CPU or (device.kind == "auto" and not nvidia.gpu_count()):
        return move_to("cpu"), CPU
    gpu = Device("cuda", placement.default_gpu if device.index is None else device.index)
    try:
        return move_to(str(gpu)), gpu
    except (AssertionError, RuntimeError) as error:  # A build without CUDA raises the first.
        reason = f"The model's library cannot use {gpu}: {first_line(error)}."
    if device.kind == "cuda":
        raise DeviceError(reason)
    logger.warning("Device auto chose cpu. %s", reason)
    return move_to("cpu"), CPU
