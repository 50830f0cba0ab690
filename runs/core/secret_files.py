"""Which files look like credentials, and so stay out of a snapshot. Browsers use these patterns too."""

import re

# Private keys are told by their content instead: a .key file is often a solver's input deck.
NAME = re.compile(
    r"(?:^|/)(?:\.env(?:\.(?!example$|sample$|template$)[^/]+)?|\.envrc|[._]netrc|\.pgpass|\.pypirc|\.npmrc"
    r"|\.git-credentials|id_(?:rsa|dsa|ecdsa|ed25519)|[^/]+\.(?:p12|pfx|token)"
    r"|(?:\.ssh|\.aws|\.gnupg|\.kube|\.docker)/.+|simweb/(?:login|client)\.json)$"
)
PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n)+[A-Za-z0-9+/]")
SEARCHED_BYTES = 16384  # from a file's start


def is_private_key(start: bytes) -> bool:
    return bool(PRIVATE_KEY.search(start, 0, SEARCHED_BYTES))
