"""Old names, until fuzz/samples.py imports `Model` and `Received`."""

from ..model import Model as AnyModel
from ..received import Received as AnyReceived

__all__ = ["AnyModel", "AnyReceived"]
