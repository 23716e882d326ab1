"""Turn a table into decision trees people can read, trust and answer."""

import lazy_loader

from askwood.utils import forks as _forks  # noqa: F401  (it must be watching before a fork)

__version__ = "0.1.0"

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
