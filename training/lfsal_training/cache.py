"""Location and content-based keys of the on-disk cache."""

import hashlib
import os
from pathlib import Path

_DIGEST_LENGTH = 32


def get_cache_directory(*path_components: str) -> Path:
    """Return a path below `$XDG_CACHE_HOME/lfsal` or `~/.cache/lfsal`, without creating it."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache_home, "lfsal", *path_components)


def compute_digest(*inputs: str | Path) -> str:
    """Hash a sequence of strings and of files' contents with SHA-256, to 32 hexadecimal digits."""
    combined_hash = hashlib.sha256()
    for item in inputs:
        content = item.read_bytes() if isinstance(item, Path) else item.encode()
        # Hashing each item separately distinguishes ("ab", "c") from ("a", "bc").
        combined_hash.update(hashlib.sha256(content).digest())
    return combined_hash.hexdigest()[:_DIGEST_LENGTH]
