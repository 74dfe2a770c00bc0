"""URLs: how GDAL spells them, and how to speak of them without their signatures and passwords."""

import re
from urllib.parse import unquote

_GDAL_PREFIXES = {"s3": "/vsis3/", "gs": "/vsigs/", "az": "/vsiaz/"}
_QUERY = re.compile(r"\?[^\s'\"=]*=[^\s'\"]*")
# A Path keeps one of a URL's two slashes, turned round on Windows. One letter before the colon is a drive.
_LOGIN = re.compile(r"(?:(?<=://)|(?<=\w\w:[/\\]))[^\s/]*@")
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


def without_secrets(text: str, *urls: str) -> str:
    """`text` with the query and login cut from every URL in it, and with any stray part of `urls`' queries cut too."""
    text = _LOGIN.sub("", _QUERY.sub("", text))
    for query in {url.partition("?")[2] for url in urls}:
        # GDAL names a file by what follows its last slash, which can be the tail of a signature.
        values = [pair.split("=", 1)[-1] for pair in query.split("&")]
        for secret in (query.rpartition("/")[2], *values, *map(unquote, values)):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "")
    return text
