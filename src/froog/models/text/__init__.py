"""Running a language model on text: tokens, templates, the cache, sampling and chat."""
