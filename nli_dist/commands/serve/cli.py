"""The flags of `nli-dist serve`."""

from typing import Annotated, Any

from typer import Context, Option

from nli_dist.serving.defaults import BATCH_TOKENS, MAX_QUEUE, TOKEN_VARIABLE
from nli_dist.terminal import flags, options


@flags.include(flags.model_labels, flags.inference)
def serve(
    context: Context,
    model: options.Model,
    host: Annotated[
        str, Option(help=f"The address to listen on. Any but a loopback one needs a token in {TOKEN_VARIABLE}.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    allow_anonymous: Annotated[
        bool, Option("--allow-anonymous", help="Let other machines send requests without a token.")
    ] = False,
    replicas: Annotated[
        int, Option(min=1, help="The number of copies of the model. They share the cores or GPUs.")
    ] = 1,
    batch_tokens: Annotated[int, Option(min=1, help="The most tokens in a batch of requests.")] = BATCH_TOKENS,
    max_queue: Annotated[int, Option(min=1, help="How many short requests may wait at each replica.")] = MAX_QUEUE,
    **shared: Any,
) -> None:
    """Serve a model over HTTP. Given an alias, such as models:/nli@champion, follow it through promotions."""
    from nli_dist.commands.serve.command import run_server  # This imports torch.
    from nli_dist.serving.settings import ServerSettings

    settings = ServerSettings(
        model=model,
        imports=context.find_root().params["modules"] or [],
        batch_tokens=batch_tokens,
        max_queue=max_queue,
        allow_anonymous=allow_anonymous,
        **shared,
    )
    run_server(settings, host, port, replicas)
