"""Makes a smolagents model from the words on a command line."""

import os
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from smolagents import InferenceClientModel, Model, OpenAIModel, TransformersModel

from loudly.adapters.loading import LoadError, load_object

# By provider, which is also the name of its extra.
_LIBRARIES = {"openai": ("openai",), "transformers": ("accelerate", "torch", "transformers")}


@dataclass(frozen=True, kw_only=True)
class ModelChoice:
    # The provider's name for the model, or FILE.py:NAME for a model of the user's own making.
    name: str
    provider: str | None = None
    api_base: str | None = None
    # The variable that holds the key. A key itself on a command line would show in the process list.
    key_variable: str | None = None
    options: dict[str, Any] = field(default_factory=dict)


def make_model(choice: ModelChoice) -> Any:
    """Raises LoadError, which says what to install or set."""
    provider = choice.provider or "openai"
    try:
        if ".py:" in choice.name:
            return _own_model(choice)
        _require_libraries(provider)
        return {"openai": _openai, "hf": _hugging_face, "transformers": _local}[provider](choice)
    except LoadError:
        raise
    except Exception as error:
        raise LoadError(f"cannot load the model {choice.name}: {type(error).__name__}: {error}") from error


def _own_model(choice: ModelChoice) -> Any:
    if choice != ModelChoice(name=choice.name):
        raise LoadError(f"{choice.name} is set up in its file, so it takes no other flag of the model")
    found = load_object(choice.name)
    model = found() if callable(found) and not isinstance(found, Model) else found
    if not isinstance(model, Model):
        raise LoadError(f"{choice.name} should be a smolagents model or a function that returns one")
    return model


def _openai(choice: ModelChoice) -> Any:
    base = _address(choice.api_base or os.environ.get("OPENAI_BASE_URL"))
    key = _key(choice, "OPENAI_API_KEY")
    if not key and not base:
        raise LoadError(
            "set OPENAI_API_KEY, or name another endpoint with --api-base, "
            "or choose --provider hf or --provider transformers"
        )
    # The client insists on a key, and a local server wants none.
    return OpenAIModel(choice.name, api_base=base, api_key=key or "none", **choice.options)


def _hugging_face(choice: ModelChoice) -> Any:
    base, key = _address(choice.api_base), _key(choice, "HF_TOKEN")
    if base is None:
        return InferenceClientModel(choice.name, token=key, **choice.options)
    from huggingface_hub import InferenceClient

    # smolagents hands the client both a model and an address, which it refuses.
    client = InferenceClient(base_url=base, token=key, timeout=120)
    return InferenceClientModel(choice.name, client=client, model=choice.name, **choice.options)


def _local(choice: ModelChoice) -> Any:
    if choice.api_base or choice.key_variable:
        raise LoadError("a transformers model runs on this machine: leave out --api-base and --api-key-env")
    return TransformersModel(choice.name, **{"torch_dtype": "auto", **choice.options})


def _require_libraries(provider: str) -> None:
    if missing := [name for name in _LIBRARIES.get(provider, ()) if find_spec(name) is None]:
        raise LoadError(
            f"--provider {provider} needs more libraries: `pip install {' '.join(missing)}`, "
            f'or `pip install ".[{provider}]"` in a clone of loudly'
        )


def _key(choice: ModelChoice, usual: str) -> str | None:
    key = os.environ.get(choice.key_variable or usual, "").strip()
    if choice.key_variable and not key:
        # Not quoted back, since the likely slip is to give the key itself.
        raise LoadError("--api-key-env takes the name of an environment variable, and that one is not set")
    return key or None


def _address(url: str | None) -> str | None:
    if url and (urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname):
        raise LoadError("the endpoint should be a whole URL, such as http://localhost:8000/v1")
    return url or None
