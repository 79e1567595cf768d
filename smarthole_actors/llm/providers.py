"""From settings and the environment to a model."""

import os

import httpx

from smarthole_actors.errors import InvalidSettings
from smarthole_actors.llm.anthropic import ANTHROPIC, AnthropicModel
from smarthole_actors.llm.embeddings import Embedder
from smarthole_actors.llm.endpoint import Provider, usable_key
from smarthole_actors.llm.openai import OPENAI, OpenAIModel
from smarthole_actors.llm.protocol import Model, ModelFactory
from smarthole_actors.llm.quirks import Quirks
from smarthole_actors.settings import Settings


def model_factory(settings: Settings) -> ModelFactory | None:
    """The factory for `settings.model`, or `None` if that is `offline`.

    Raises:
        InvalidSettings: if the key or the address is missing or cannot be used.
    """
    if settings.model == "offline":
        return None
    provider_name, _, name = settings.model.partition(":")
    provider = ANTHROPIC if provider_name == ANTHROPIC.name else OPENAI
    base_url = settings.base_url or _base_url_from_environment(provider)
    api_key = _api_key(settings, provider)
    if provider.hosts(base_url) and not api_key:
        raise InvalidSettings(
            f"The model {settings.model} needs an API key: set {provider.key_variable}, or the "
            "api_key setting. For a server of your own, set base_url instead."
        )

    quirks = Quirks()

    def make_model(client: httpx.AsyncClient) -> Model:
        limit = settings.max_output_tokens
        if provider is ANTHROPIC:
            return AnthropicModel(
                client,
                name,
                api_key=api_key,
                base_url=base_url,
                max_output_tokens=limit,
                options=settings.model_options,
                quirks=quirks,
            )
        return OpenAIModel(
            client,
            name,
            api_key=api_key,
            base_url=base_url,
            max_output_tokens=limit,
            max_tokens_field=settings.max_tokens_field,
            options=settings.model_options,
            quirks=quirks,
        )

    return make_model


def embedder_for(settings: Settings) -> Embedder | None:
    """`base_url` and `api_key` count unless they are for Anthropic, which has no embeddings."""
    if settings.embedding_model is None:
        return None
    own = Settings() if settings.model.startswith(ANTHROPIC.name) else settings
    base_url, api_key = own.base_url or _base_url_from_environment(OPENAI), _api_key(own, OPENAI)
    if OPENAI.hosts(base_url) and not api_key:
        raise InvalidSettings(
            f"The embedding_model needs an API key: set {OPENAI.key_variable}. For a server of "
            f"your own, set {OPENAI.base_url_variable} instead."
        )
    return Embedder(settings.embedding_model.partition(":")[2], base_url, api_key)


def _api_key(settings: Settings, provider: Provider) -> str:
    given = usable_key(settings.api_key.get_secret_value()) if settings.api_key else ""
    return given or usable_key(os.environ.get(provider.key_variable))


def _base_url_from_environment(provider: Provider) -> str | None:
    address = os.environ.get(provider.base_url_variable, "").strip()
    try:
        return Settings(base_url=address or None).base_url
    except InvalidSettings as invalid:
        raise InvalidSettings(f"Check {provider.base_url_variable}. {invalid}") from None
