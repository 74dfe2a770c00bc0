"""URLs: how GDAL spells them, and how to speak of them without their signatures and passwords."""

import re
from urllib.parse import unquote

_GDAL_PREFIXES = {"s3": "/vsis3/", "gs": "/vsigs/", "az": "/vsiaz/"}
_QUERY = re.compile(r"\?[^\s'\"=]*=[^\s'\"]*")
_LOGIN = re.compile(r"(?<=://)[^\s/]*@")
_SHORTEST_SECRET = 6


def is_remote(source: object) -> bool:
    """Whether a source is a URL or one of GDAL's /vsi paths, and not a file of this machine."""
    return isinstance(source, str) and re.match(r"(https?|s3|gs|az)://|/vsi\w+[/?]", source, re.IGNORECASE) is not None


def gdal_path(url: str) -> str:
    """GDAL's own spelling, with which rasterio leaves credentials to GDAL."""
    if url.startswith("/vsi"):
        return url
    scheme, _, rest = url.partition("://")
    return _GDAL_PREFIXES.get(scheme.lower(), f"/vsicurl/{scheme.lower()}://") + rest


def public_url(url: str) -> str:
    """A URL without its query, user and password."""
    return _LOGIN.sub("", url.partition("?")[0])


def without_secrets(text: str, url: str = "") -> str:
    """`text` with the query and login cut from every URL in it, and with any stray part of `url`'s query cut too."""
    query = url.partition("?")[2]
    text = _LOGIN.sub("", _QUERY.sub("", text.replace(f"?{query}", "") if query else text))
    # GDAL names a file by what follows its last slash, which can be the tail of a signature.
    for part in (query.rpartition("/")[2], *re.split("[&=/]", query), *re.split("[&=/]", unquote(query))):
        if len(part) >= _SHORTEST_SECRET:
            text = text.replace(part, "")
    return text
