"""As much of PyTorch as the operator tier asks about."""

from types import SimpleNamespace

autograd = SimpleNamespace(profiler=SimpleNamespace(), _profiler_enabled=lambda: False)
