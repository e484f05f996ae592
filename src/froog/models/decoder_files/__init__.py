"""From the files of a language model to a `Decoder` and its tokenizer."""
