from .._runtime import check, with_gil

_index = None


def is_available():
    return True


def device_count():
    return 8


def get_device_name(device=None):
    return "Ascend910B3"


def is_initialized():
    return _index is not None


def set_device(device):
    """Takes 1, "npu:1" or a torch.device."""
    global _index
    number = str(device).rpartition(":")[2]
    _index = int(number) if number.isdigit() else _index or 0
    check(with_gil.aclrtSetDevice(_index))


def current_device():
    """Opens the first device if none is open, as all that needs one does."""
    if _index is None:
        set_device(0)
    return _index
