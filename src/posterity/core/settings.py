"""The two resources that users control."""

import os
from dataclasses import dataclass


@dataclass(slots=True)
class Settings:
    """Limits for this process. Neither changes any result.

    Attributes:
        threads: The most threads that one call uses. By default one for each core, up to 8.
        memory_limit: The most bytes that one result may need. By default 4 GB.
    """

    threads: int = min(os.cpu_count() or 1, 8)
    memory_limit: float = 4e9


settings = Settings()
