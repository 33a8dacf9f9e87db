"""Loads a sentence encoder, which needs the `embeddings` extra."""

from typing import TYPE_CHECKING

from diagnosis.extras import require_extra
from monitor.errors import UsageError

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

BASE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def load_encoder(name: str) -> "SentenceTransformer":
    """From a folder, or by its name from the model hub."""
    require_extra("embeddings")
    from sentence_transformers import SentenceTransformer

    try:
        return SentenceTransformer(name, device="cpu")
    except (OSError, ValueError, RuntimeError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise UsageError(
            f"Cannot load the embedding model {name} ({reason}): name its folder with --encoder."
        ) from None
