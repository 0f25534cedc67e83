"""The values that `nli-dist serve --help` shows. They are apart from the settings, which import pydantic."""

TOKEN_VARIABLE = "NLI_DIST_SERVE_TOKEN"
BATCH_TOKENS = 4096
MAX_QUEUE = 256
