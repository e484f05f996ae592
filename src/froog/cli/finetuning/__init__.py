"""The parts of `froog finetune`, from a file of rows to a trained adapter."""
