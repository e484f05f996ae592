"""Copy the table behind the errors for PyTorch's spellings into the end of from-pytorch.md."""

from pathlib import Path

from froog.functions.spellings import TABLE

PAGE = Path(__file__).with_name("from-pytorch.md")

if __name__ == "__main__":
    head = PAGE.read_text("utf-8").partition("### ")[0]
    PAGE.write_text(head + TABLE.read_text("utf-8"), "utf-8")
