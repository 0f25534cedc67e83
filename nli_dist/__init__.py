"""Train natural-language-inference models that do not lean on shortcuts."""
