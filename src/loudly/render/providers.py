"""Who serves a model, as `gen_ai.provider.name` spells it. A run records only the model's name."""

import re

# Before a slash or a colon, as LiteLLM, LangChain and pydantic-ai write it.
_BY_PREFIX = {
    **{name: name for name in ("anthropic", "cohere", "deepseek", "groq", "openai", "perplexity")},
    **{name: name for name in ("huggingface", "ollama", "openrouter", "together_ai", "fireworks_ai")},
    **dict.fromkeys(("bedrock", "bedrock_converse"), "aws.bedrock"),
    **dict.fromkeys(("azure", "azure_openai"), "azure.ai.openai"),
    **dict.fromkeys(("gemini", "google_genai", "google-gla"), "gcp.gemini"),
    **dict.fromkeys(("vertex_ai", "google_vertexai", "google-vertex"), "gcp.vertex_ai"),
    **dict.fromkeys(("mistral", "mistralai"), "mistral_ai"),
    "azure_ai": "azure.ai.inference",
    "ollama_chat": "ollama",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
# Models that their maker serves. Those with open weights may run anywhere.
_BY_NAME = {
    r"(\w+\.)?(anthropic|amazon|meta|cohere|mistral)\.": "aws.bedrock",
    r"gpt-\d|chatgpt-|o\d\b": "openai",
    r"claude-": "anthropic",
    r"gemini-": "gcp.gemini",
    r"grok-": "x_ai",
    r"deepseek-(chat|reasoner)": "deepseek",
}


def provider_of(model: str | None) -> str:
    """The conventions require one, so a name that does not tell gives "unknown".

    >>> [provider_of(name) for name in ("gpt-4o", "azure/gpt-4o", "Qwen/Qwen3-8B")]
    ['openai', 'azure.ai.openai', 'unknown']
    """
    name = (model or "").lower().removeprefix("litellm/").removeprefix("models/")
    prefix, *rest = re.split("[/:]", name, maxsplit=1)
    if rest and prefix in _BY_PREFIX:
        return _BY_PREFIX[prefix]
    return next((provider for start, provider in _BY_NAME.items() if re.match(start, name)), "unknown")
