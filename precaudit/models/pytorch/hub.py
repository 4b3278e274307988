"""Load a Hugging Face model in FP32, from a folder or by name."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from precaudit.errors import InputError, first_line
from precaudit.models.pytorch.sources import HUB_PREFIX

_VOCABULARIES = ("tokenizer_config.json", "vocab.json", "vocab.txt", "spiece.model")


@dataclass(frozen=True)
class Pretrained:
    module: nn.Module
    name: str
    files: Sequence[Path]
    folder: Path
    notes: Sequence[str]


def fetch(source: str, trust: bool) -> Pretrained:
    """Without `trust`, code that comes with a model is not run."""
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            f"{source} needs transformers. Run: pip install 'transformers>=5'"
        ) from error
    name = source.removeprefix(HUB_PREFIX)
    try:
        with _quiet(transformers):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust)
            module, info = _class_of(transformers, config).from_pretrained(
                name, dtype=torch.float32, trust_remote_code=trust, output_loading_info=True
            )
            folder = Path(name) if Path(name).is_dir() else _snapshot(name)
            beside = _with_tokenizer(transformers, folder, trust)
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{source} comes with code of its own. Pass --trust if you trust its source."
            ) from error
        cause = first_line(error).rstrip(".")
        raise InputError(
            f"Cannot load {source}: {cause}. Check that transformers' from_pretrained loads it."
        ) from error
    notes = [f"Loaded as {type(module).__name__}, in FP32."]
    if missing := sorted(info["missing_keys"]):
        if len(missing) > len(module.state_dict()) / 2:
            raise InputError(
                f"{source} lacks most weights of a {type(module).__name__}, such as "
                f"'{missing[0]}', so a random model would be audited. Save it again with "
                "save_pretrained, without a wrapper, or give model.py:factory with --weights."
            )
        notes.append(f"{len(missing)} weight(s) are not in the files and are random: {missing[0]}.")
    files = [path for path in folder.iterdir() if path.is_file() and _is_read(path)]
    return Pretrained(
        module, name if folder != Path(name) else folder.resolve().name, files, beside, notes
    )


def _class_of(transformers: Any, config: Any) -> Any:
    """The class that the weights were saved from, which has the model's head."""
    for name in config.architectures or ():
        own = [auto for auto, target in getattr(config, "auto_map", {}).items() if name in target]
        if found := getattr(transformers, name, None) or (
            own and getattr(transformers, own[0], None)
        ):
            return found
    return transformers.AutoModel


def _snapshot(name: str) -> Path:
    """Fetch the small files that prepare inputs, beside the weights in the cache."""
    from huggingface_hub import snapshot_download

    patterns = ["*config.json", "tokenizer.*", "vocab.*", "merges.txt", "*.model", "*token*.json"]
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))


def _with_tokenizer(transformers: Any, folder: Path, trust: bool) -> Path:
    """Older models have a vocabulary and no tokenizer.json, which transformers can make."""
    if (folder / "tokenizer.json").is_file() or not any(
        (folder / v).is_file() for v in _VOCABULARIES
    ):
        return folder
    made = Path(tempfile.mkdtemp(prefix="precaudit-"))
    atexit.register(shutil.rmtree, made, ignore_errors=True)
    try:
        transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust).save_pretrained(
            made
        )
    except Exception:  # only text needs it, and reading text says what is missing
        return folder
    for settings in folder.glob("*processor_config.json"):
        shutil.copyfile(settings, made / settings.name)
    return made


def _is_read(path: Path) -> bool:
    """A plan or a report that an earlier scan left in the folder may be replaced."""
    words = ("config", "index", "token", "vocab")
    return path.suffix not in (".json", ".html", ".csv", ".xml", ".md") or (
        path.suffix == ".json" and any(word in path.name for word in words)
    )


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
