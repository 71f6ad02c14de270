"""The embedded model's file: downloaded once from its makers, and converted for llama.cpp."""

import os
from pathlib import Path

from lulu.common import boundary
from lulu.common.progress import Progress
from lulu.errors import LuluError, describe
from lulu.storage.files import locked
from lulu.storage.home import expanded, private_cache, user_cache

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
REVISION = "31b70e2e869a7173562077fd711b654946d38674"
DOWNLOAD = "3.4 GB, once"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def default_path() -> Path:
    """Outside Lulu's home, so that every home shares one copy, unless that place is untrusted."""
    return _trusted(user_cache() / "lulu", "model") / "SmolLM2-1.7B-Instruct-Q8_0.gguf"


def fetch(target: Path, progress: Progress, repository: str = REPOSITORY, revision: str = REVISION) -> Path:
    if not target.exists():
        from lulu.models.local.convert import convert

        target.parent.mkdir(parents=True, exist_ok=True)
        with locked(target):
            if not target.exists():  # Another process may have made the file meanwhile.
                draft = target.with_suffix(".partial")
                convert(_download(repository, revision), draft, progress)
                draft.replace(target)
    return target


def _trusted(cache: Path, name: str) -> Path:
    """The model is loaded into Lulu's own process, and chooses the calls, so no plugin or clone may supply it."""
    return cache if boundary.trusted_for_loading([str(cache)]) else private_cache(name)


def _download(repository: str, revision: str) -> Path:
    """The hub's client shows its own progress bar."""
    # The client keeps more than downloads in its home, and writes there through links. It reads this when imported.
    usual = expanded(os.environ.get("HF_HOME") or user_cache() / "huggingface")
    if (home := _trusted(usual, "huggingface")) != usual:
        os.environ["HF_HOME"] = str(home)
    from huggingface_hub import constants, hf_hub_download

    cache = _trusted(Path(constants.HF_HUB_CACHE), "huggingface")
    try:
        paths = [hf_hub_download(repository, name, revision=revision, cache_dir=cache) for name in FILES]
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        cause = describe(error).splitlines()[0]
        raise LuluError(f"Cannot download {repository} ({cause}). Check the network, and try again.") from None
    return Path(paths[0]).parent
