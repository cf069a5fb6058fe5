"""Any CSI driver's own answer."""

from drivers.csi.driver import CsiDriver

__all__ = ["CsiDriver"]
