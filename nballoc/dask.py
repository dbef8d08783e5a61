"""Pools and `GlobalData` on a Dask cluster. Needs the extra `dask`."""

from nballoc.cluster.plugin import PoolPlugin
from nballoc.cluster.service import DaskService

__all__ = ["DaskService", "PoolPlugin"]
