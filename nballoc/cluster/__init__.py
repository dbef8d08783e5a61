"""What `nballoc.dask` exports. Imported only on request."""

from nballoc._extras import import_extra

import_extra("distributed", extra="dask")
